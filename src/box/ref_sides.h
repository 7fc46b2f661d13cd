/*
 * The three versions of one git folder's refs: the base, the box's and the host's. The box's are
 * the base with what is staged on top, read from the layers with nothing mounted.
 */
#pragma once

#include "box/ref_base.h"
#include "box/touched.h"

typedef LIST(const struct entry *) const_entry_list;

/* What a git folder has staged in refs/, packed-refs and reftable/. */
struct staged_refs {
    enum ref_format format; /* REF_FORMAT_NONE if that is nothing */
    const_entry_list loose, tables;
    const struct entry *packed, *tables_list; /* or NULL */
    string_list deleted;                      /* files and folders in refs/; sorted */
    bool has_deleted_tables;                  /* the whole of reftable/ */
    const char *stamp;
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
int ref_sides_list(const struct touched *touched, const char *folder, const struct entry *git,
                   struct ref_sides *sides, struct error *error);
int ref_sides_read(const struct touched *touched, struct ref_sides *sides, struct error *error);

/* Whether the box has only written loose refs, and each is still one file on the host too. */
bool ref_sides_are_loose(const struct ref_sides *sides);
/* Of sides that are read: whether the box has run `git refs migrate`, and the host has not. */
bool ref_sides_box_has_migrated(const struct ref_sides *sides);
