/*
 * Copies a file or a folder between the host and a box, as cp -r would. Either tree may be a
 * step's, and may change meanwhile: no link within one is followed, and none is written through.
 */
#pragma once

#include "util/arena.h"

#include <stdbool.h>
#include <sys/types.h>

struct copy_request {
    int root; /* the box's */
    uid_t uid;
    gid_t gid;
    bool inward;
    const int *made; /* outward: an open file of sbx's own, which `from` only names; or NULL */
    const char *from, *to;     /* absolute, as typed: a final "/" or "/." has its meaning */
    const string_list *unsafe; /* host folders that a step can write, beside those on record */
};

/* Returns 0, or EXIT_NO if it left out what cannot be read or is no file, and said so, or -1. */
int box_copy(const struct copy_request *request, struct error *error);
