/*
 * The refs of a git folder as the box was given them, which is the base of their merge. Each
 * folder's are a file in the box's notes, so they follow a snapshot and no step can change them.
 */
#pragma once

#include "box/store.h"
#include "git/ref_store.h"

struct ref_base {
    const char *folder;
    const char *stamp;      /* of both sides' files, when the box was last brought up to date */
    enum ref_format format; /* REF_FORMAT_NONE if there is no such note */
    ref_list refs;
};

/* The callers hold the lock of the notes. */
int ref_base_load(const struct box *box, const char *folder, struct ref_base *base,
                  struct error *error);
int ref_base_save(const struct box *box, const struct ref_base *base, struct error *error);
bool ref_base_exists(const struct box *box, const char *folder);
void ref_base_remove(const struct box *box, const char *folder);

/* These two read only the start of a note. */
bool ref_base_has_stamp(const struct box *box, const char *folder, const char *stamp);
string_list ref_base_folders(const struct box *box);
