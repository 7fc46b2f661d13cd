/* Changes to settings files: planned whole, shown, and only then made. */
#pragma once

#include "util/arena.h"

#include <jansson.h>
#include <stdbool.h>
#include <sys/types.h>

struct edit {
    const char *path;      /* absolute, and through no link */
    const char *old, *new; /* NULL: no file */
    mode_t mode;
    uid_t owner; /* of the old file */
    gid_t group;
};

typedef LIST(struct edit) edit_list;

/* Reads a file, which may be missing, into an edit that changes nothing yet. */
int edit_open(const char *path, struct edit *edit, struct error *error);
/* Lists it, if it changes anything. */
void edit_keep(const struct edit *edit, edit_list *edits);

/* The object in the file, an empty one if there is no file, or NULL. */
json_t *edit_read_json(const struct edit *edit, struct error *error);
/* The bytes stay if the meaning does. An object that has become empty removes the file. */
int edit_write_json(struct edit *edit, const json_t *document, struct error *error);

/* Each file is replaced whole. A removal takes the folders that it empties, up to `workspace`. */
int edit_apply(const struct edit *edit, const char *workspace, struct error *error);
