/* Which names the host had when the latest steps began, as far as there was time to look. */
#pragma once

#include "box/layers.h"
#include "util/buffer.h"

#include <time.h>

struct listing_writer {
    int file;
    struct timespec since;
    struct buffer folders; /* yet to be read, from `next` on; each ends with a NUL */
    size_t next;
};

/* Replaces the box's listing with an empty one. The writer is zeroed, or was used before. */
void listing_begin(struct listing_writer *writer, const struct box *box, const string_list *roots,
                   struct timespec since);
/* Reads some more folders, for about a millisecond. Returns whether any are left. */
bool listing_continue(struct listing_writer *writer);

struct listing {
    const struct box *box;
    struct timespec since;
    struct buffer hashes; /* sorted; read at the first question */
    bool is_read;
};

/* False only if the host is known to have lacked this path, which lies beneath `root`. */
bool listing_may_have(struct listing *listing, const char *root, const char *path);
