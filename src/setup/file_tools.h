/*
 * An agent's file tools run on the host, and its commands have the box's own /tmp. So that both
 * mean one file by /tmp/NAME, hooks copy into the box what a tool writes there, and point a tool at
 * a copy of the box's file where a command wrote it. A tool opens by path, so it never gets the
 * box's own file, which a command could replace with a link meanwhile. No command gets to write in
 * the host's /tmp, or to read a file there that the model has not written.
 */
#pragma once

#include "box/store.h"
#include "plan/spec.h"

/* What one call of a tool does to one file. */
struct file_use {
    enum {
        FILE_READ,
        FILE_WRITE,
        FILE_EDIT,
        FILE_REMOVE,
    } kind;
    const char *path;    /* absolute and clean */
    const char *member;  /* of the tool's input, that has the path; NULL in a patch */
    const char *content; /* of a write */
    const char *copy;    /* the tool was given this, as file_copy_path() of `path`; or NULL */
};

typedef LIST(struct file_use) file_uses;

bool is_file_tool(const char *name);
/* Those of a hook's event that lie in a temporary folder, or are copies of such. No I/O. */
file_uses file_uses_of(const json_t *event);

/* Whether a command finds the box's own file at this path, and not the host's. */
bool file_is_boxed(const struct spec *spec, const char *path);
/* Where the host has that file of the box; NULL unless it is a regular one, behind no link. */
const char *file_in_box(const struct box *box, const struct spec *spec, const char *path);

/* Where a tool gets its copy of that file: copies/1/DIGEST/PATH in the box's folder. */
const char *file_copy_path(const char *box_folder, const char *path);
/* Makes the copy, and leaves one alone that has the same bytes. Returns -1 and errno. */
int file_copy_out(const char *in_box, const char *copy);

enum newest {
    NEWEST_BOTH, /* they have the same bytes */
    NEWEST_HOST,
    NEWEST_BOX,
};

enum newest file_newest(const char *on_host, const char *in_box);
