/* One reading of a folder, which answers for many names that they are missing. */
#pragma once

#include "util/arena.h"

#include <stdbool.h>

struct listing {
    const char *folder; /* NULL if it cannot answer */
    string_list names;
};

/* `folder` is resolved, or NULL. */
struct listing listing_read(const char *folder);

/*
 * Whether nothing is at `path`, nor any link on the way to it. With a `glob` beneath that path,
 * whether nothing can match. False means that the caller has to look for itself.
 */
bool listing_lacks(const struct listing *listing, const char *path, const char *glob);
