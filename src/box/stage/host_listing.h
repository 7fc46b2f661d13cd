/*
 * Which names the host had when a step began. Overlayfs does not mark a new file that took an old
 * one's name, as with `sed -i`. If the host deletes the old one meanwhile, only this list tells
 * that conflict from a new file. It is made while the step runs, so the start does not wait for it,
 * and the end cuts it short. A folder that is read late still counts if its ctime is older than the
 * step.
 */
#pragma once

#include "box/layers/layers.h"

#include <time.h>

struct host_listing_writer {
    int file;
    struct timespec since;
    struct buffer folders; /* yet to be read, from `next` on; each ends with a NUL */
    size_t next;
};

/* Replaces the box's listing with an empty one. The writer is zeroed, or was used before. */
void host_listing_begin(struct host_listing_writer *writer, const struct box *box,
                        const string_list *roots, struct timespec since);
/* Reads some more folders, for about a millisecond. Returns whether any are left. */
bool host_listing_continue(struct host_listing_writer *writer);

struct host_listing {
    const struct box *box;
    struct timespec since;
    struct buffer hashes; /* sorted; read at the first question */
    bool is_read;
};

/* False only if the host is known to have lacked this path, which lies beneath `root`. */
bool host_listing_may_have(struct host_listing *listing, const char *root, const char *path);
