/*
 * Finds the files that match many globs in a single walk of the tree. The walk enters a folder only
 * if some glob could still match beneath it.
 */
#pragma once

#include "util/arena.h"

enum glob_flags {
    GLOB_FOLDS = 1,               /* letter case and Unicode form make no difference */
    GLOB_SPARES_DEPENDENCIES = 2, /* "**" enters no dependency folder (util/path.h) */
};

struct glob {
    const char *base;    /* a resolved folder */
    const char *pattern; /* fnmatch(3) components and "**"; wildcards match a leading dot too */
    const void *owner;
    unsigned flags;
};

/*
 * Calls `found` for each match. A folder that cannot be listed, though the caller could enter it or
 * change its mode, counts as a match: what it holds is unknown. "**" follows no link. A folder that
 * cannot be searched makes the walk fail, but only once all the others have been.
 */
int glob_walk(const struct glob *globs, size_t count,
              void (*found)(void *context, const void *owner, const char *path), void *context,
              struct error *error);

/* A pattern that matches only this text. */
const char *glob_escape(const char *text);

/* Whether a pattern matches a whole path, as text. A final "**" needs something to match. */
bool glob_matches(const char *pattern, const char *path);
