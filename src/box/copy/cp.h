/*
 * `sbx box cp`: copies a file or a folder between the host and a box, as `cp -r` would. A step may
 * be changing either tree meanwhile, so no link within one is followed or written through.
 */
#pragma once

#include "util/arena.h"

#include <sys/types.h>

struct copy_request {
    int root;  /* of the box's mounts */
    uid_t uid; /* the box's user */
    gid_t gid;
    bool inward;
    const int *open_file;      /* outward: a file to copy, which `from` only names; or NULL */
    const char *from, *to;     /* absolute, as typed: a final "/" or "/." has its meaning */
    const string_list *unsafe; /* host folders that a step can write, beside those on record */
};

/* Returns 0, or EXIT_NO if it left out what cannot be read or is no file, and said so, or -1. */
int box_copy(const struct copy_request *request, struct error *error);
