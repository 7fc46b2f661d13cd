/*
 * A repository's refs as values, whichever way they are stored, and the three-way merge of them.
 * Git keeps many refs in one file, and moves them between files when it packs or compacts, so
 * comparing files cannot tell who changed which ref. Nothing here does I/O.
 */
#pragma once

#include "util/arena.h"
#include "util/buffer.h"

#include <stdint.h>

#define REF_SYMBOLIC "ref: "

/* An entry that is only remembered has its key and nothing else. */
struct reflog_entry {
    const char *key; /* the same for the same entry in any table */
    const char *id, *message;
    uint64_t update_index;
    const uint8_t *bytes; /* as a reftable has it */
    size_t size;
};

typedef LIST(struct reflog_entry) reflog;

struct ref {
    const char *name;
    const char *value;  /* an object's id, or REF_SYMBOLIC and a name; NULL if there is none */
    const char *peeled; /* what an annotated tag names, or NULL */
    const char *packed; /* its value in packed-refs, or NULL */
    reflog log;         /* oldest first; only from a reftable */
    bool is_written;    /* a table or a loose file sets or deletes it */
};

/* Sorted by name. */
typedef LIST(struct ref) ref_list;

struct ref_update {
    const struct ref *old;
    struct ref new;
    const char *conflict; /* or NULL */
};

/* Sorted by name. */
typedef LIST(struct ref_update) ref_update_list;

void ref_updates_sort(ref_update_list *updates);
/* One that is missing has no value and no log. */
const struct ref *refs_find(const ref_list *refs, const char *name);
/* The ref above `name`, as refs/heads/a is above refs/heads/a/b, or NULL. */
const struct ref *refs_find_above(const ref_list *refs, const char *name);
/* The names in either, sorted. */
string_list refs_names(const ref_list *one, const ref_list *other);
/* Whether two lists have the same values. */
bool refs_are_same(const ref_list *one, const ref_list *other);

/* By the rules of git-check-ref-format(1). Outside refs/, only names like HEAD are valid. */
bool ref_name_is_valid(const char *name);
/* The size in bytes of the id that a value is, or 0 if it is none. */
size_t ref_id_size(const char *value);

/* The entries of `log` that `other` lacks. */
reflog reflog_without(const reflog *log, const reflog *other);
/* How many entries two logs begin with alike. */
size_t reflog_shared(const reflog *one, const reflog *other);

/* What the host must change to take the box's changes. In a conflict, that is the box's value. */
ref_update_list refs_merge(const ref_list *base, const ref_list *box, const ref_list *host);
/* The list with the updates made. */
ref_list refs_updated(const ref_list *refs, const ref_update_list *updates);

/* The text files in which git keeps refs: a loose ref, packed-refs and tables.list. */

enum {
    REF_FILE_MOST_BYTES = 256 << 20,
};

/* The value in a loose ref, or NULL if it has none. */
const char *loose_ref_parse(const char *text);
/* Returns whether the text is sound. */
bool packed_refs_parse(const char *text, ref_list *refs);
/* Copies a sound text, less the refs that are listed. */
void packed_refs_remove(const char *text, const ref_list *removed, struct buffer *rest);
/* Returns whether each line is a plain name. */
bool tables_list_parse(const char *text, string_list *names);
