/*
 * Lists a folder once, to tell without a system call that a name is missing from it. Each step
 * checks over a hundred guarded names in its workspace, and nearly all are missing.
 *
 * A file system may ignore case, so names are compared without it. File systems differ in how they
 * fold other letters than ASCII, so a folder with such a name is not listed.
 */
#pragma once

#include "util/arena.h"

struct listing {
    const char *folder; /* NULL if it cannot answer */
    string_list names;
};

/* `folder` is resolved. */
struct listing listing_read(const char *folder);

/*
 * Whether nothing is at `path`, nor any link on the way to it. With a `glob` beneath that path,
 * whether nothing can match. False means that the caller has to look for itself.
 */
bool listing_lacks(const struct listing *listing, const char *path, const char *glob);
