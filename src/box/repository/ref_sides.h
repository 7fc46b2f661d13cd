/*
 * The three versions of one git folder's refs, for a merge: the base, the box's and the host's. Git
 * moves a ref between loose files, packed-refs and reftables without changing it, so these are
 * compared by value. The base is what the box was given. It is stored in the layer's metadata,
 * where no step can change it. The box's refs are the base with what is staged on top.
 */
#pragma once

#include "box/stage/state.h"
#include "git/ref_store.h"

#define REF_BASE_PREFIX "refs-" /* of the files that hold them */

struct ref_base {
    const char *folder;
    const char *signature;  /* of both sides' files, when the box was last brought up to date */
    enum ref_format format; /* REF_FORMAT_NONE if none is stored */
    ref_list refs;
};

/* The callers have the stage open, and so its metadata locked. */
int ref_base_save(const struct box *box, const struct ref_base *base, struct error *error);
bool ref_base_exists(const struct box *box, const char *folder);
void ref_base_remove(const struct box *box, const char *folder);

/* Leaves `base` as it is if the file is missing. */
int ref_base_read(const char *file, struct ref_base *base, struct error *error);
/* The part of such a file that has the refs. A NUL follows `end`. */
void ref_base_put_refs(const ref_list *refs, struct buffer *text);
ref_list ref_base_take_refs(const char *fields, const char *end);

/* These two read only the start of each file. */
bool ref_base_has_signature(const struct box *box, const char *folder, const char *signature);
string_list ref_base_folders(const struct box *box);

typedef LIST(const struct entry *) const_entry_list;

/* What a git folder has staged in refs/, packed-refs and reftable/. */
struct staged_refs {
    enum ref_format format; /* REF_FORMAT_NONE if that is nothing */
    const_entry_list loose, tables;
    const struct entry *packed, *tables_list; /* or NULL */
    string_list deleted;                      /* files and folders in refs/; sorted */
    bool has_deleted_tables;                  /* the whole of reftable/ */
    const char *signature;
};

struct ref_sides {
    const char *folder;
    struct staged_refs staged;
    struct ref_store host;
    struct timespec since; /* the start of the step that first staged any of it */
    bool was_merged;       /* by value, so that the bases of loose refs are out of date */
    /* The rest is filled in by ref_sides_read(). */
    struct ref_base base;
    ref_list box;
    ref_update_list updates; /* refs_merge() of the three */
    ref_list merged;         /* the host's, with those made */
};

/* Whether a name in a git folder is one of those three. */
bool ref_sides_is_storage(const char *name);

/* `git` is the folder's entry, or NULL if nothing is staged in it. */
int ref_sides_list_staged(const struct entry *git, struct staged_refs *staged, struct error *error);
/* Lists the files of both sides. */
int ref_sides_list(const struct stage_state *stage, const char *folder, const struct entry *git,
                   struct ref_sides *sides, struct error *error);
int ref_sides_read(const struct stage_state *stage, struct ref_sides *sides, struct error *error);

/* Whether the box has only written loose refs, and each is still one file on the host too. */
bool ref_sides_are_loose(const struct ref_sides *sides);
/* Of sides that are read: whether the box has run `git refs migrate`, and the host has not. */
bool ref_sides_box_has_migrated(const struct ref_sides *sides);
