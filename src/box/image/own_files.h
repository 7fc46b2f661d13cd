/*
 * What sbx itself writes over a box's image: the points that it mounts on, the folders above them,
 * and the step's account. They lie in the same layer as the steps' work, so each start records
 * them, and a diff leaves them out. The certificate authority is only mounted, and leaves no trace.
 */
#pragma once

#include "box/stage/entry.h"
#include "box/store.h"
#include "plan/spec.h"

struct own_file {
    char kind;
    const char *path, *text; /* a link's target, or a line of the file; else "" */
};

typedef LIST(struct own_file) own_file_list;

/* Adds those of a start to the record of a locked box. */
int own_files_record(const struct box *box, const struct spec *spec, struct error *error);
int own_files_load(const struct box *box, own_file_list *files, struct error *error);

/* Whether sbx made the entry what it is. For a folder that says nothing about its content. */
bool own_files_explain(const own_file_list *files, const struct entry *entry);
/* The box's text of a file without the accounts that sbx added. NULL if it added none. */
const char *own_files_strip(const own_file_list *files, const struct entry *entry, bool *is_same);
