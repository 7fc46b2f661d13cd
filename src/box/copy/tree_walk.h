/*
 * Walks a source tree and a target tree in step, for a copy. A step can nest folders deeper than
 * any path, stack or limit on descriptors allows. So the walk keeps one folder open on each side,
 * and climbs back through "..". Calls return -1 and errno.
 */
#pragma once

#include "util/dir.h"
#include "util/fd.h"

enum tree_side {
    TREE_FROM,
    TREE_TO,
};

/* A folder on the way down. */
struct tree_level {
    struct tree_level *above;
    const char *name;
    struct stat status[2]; /* by side */
    struct buffer names;   /* in the source folder; each ends with a NUL */
    size_t next;
    /* The rest is the caller's. */
    bool mark, is_read_only;
    const char *inside;
    int kept; /* a descriptor that is closed with the level, or -1 */
};

struct tree_walk {
    int folders[2];           /* by side */
    struct tree_level *level; /* NULL outside the top folder */
};

/* Lists a source folder and goes down into it. The caller then enters its target. */
int tree_walk_enter_source(struct tree_walk *walk, const char *name, struct dir *source);
/* Takes over the descriptor, which may be -1. */
int tree_walk_enter_target(struct tree_walk *walk, int target);
/* The next name in the current folder, or NULL: then climb on both sides, and pop. */
const char *tree_walk_next(struct tree_walk *walk);
/* Fails if ".." is no longer the folder that the walk came from. */
int tree_walk_climb(struct tree_walk *walk, enum tree_side side);
void tree_walk_pop(struct tree_walk *walk);
void tree_walk_close(struct tree_walk *walk);
