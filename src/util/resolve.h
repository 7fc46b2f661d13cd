/*
 * Resolves a path as realpath(3) does, but also reports each symbolic link on the way, and where a
 * missing path would be. Callers need the links to decide whether a step could have planted one.
 */
#pragma once

#include "util/arena.h"

#include <sys/stat.h>

struct crossed_link {
    const char *path; /* where the link lies; no link leads to it */
    const char *text;
};

struct resolved {
    /* With no link, "." or "..". On failure, where the path would be. */
    const char *path;
    /* The longest part of it that was found, and its status. On success, `path` itself. */
    const char *reached;
    struct stat status;
    LIST(struct crossed_link) links;
};

/* `path` is absolute. Returns -1 and errno. */
int resolve(const char *path, struct resolved *result);

/* The same, but quicker for a path that is missing with no link on the way: `reached` is NULL. */
int resolve_if_there(const char *path, struct resolved *result);

/* Whether a path is missing with no link on the way. One call, where resolve() would take many. */
bool resolve_is_missing(const char *path);

/* Where an absolute path is or would be. */
const char *resolve_loosely(const char *path);
