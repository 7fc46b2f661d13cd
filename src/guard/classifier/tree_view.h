/*
 * What is at a path: in the host's tree, or in a stage over it. The classifier looks at files only
 * through a view, so that it judges a stage as the host would be after an apply.
 */
#pragma once

#include "util/arena.h"

#include <sys/stat.h>

struct tree_view {
    /* As lstat(). Returns false if nothing is there. */
    bool (*status)(const struct tree_view *view, const char *path, struct stat *status);
    /* As open_no_links(). */
    int (*open)(const struct tree_view *view, const char *path, int flags);
    /* Adds a folder's names. Returns false if it cannot be read. */
    bool (*list)(const struct tree_view *view, const char *folder, string_list *names);
    /* For a stage or a move: the tree as it is now. The user may apply any part of a stage. */
    const struct tree_view *base;
};

/* The host's tree, before the change that is judged is made: the broker's view. */
extern const struct tree_view tree_before_change;
/* The host's tree, which a step has written to directly: the scan's view. */
extern const struct tree_view tree_after_change;

/* The type of what is at a path, or 0. */
mode_t tree_view_type(const struct tree_view *view, const char *path);
/* The text of a link, or NULL. */
const char *tree_view_link(const struct tree_view *view, const char *path);

enum walk_choice {
    WALK_ON,
    WALK_SKIP, /* do not enter this folder */
    WALK_STOP,
};

typedef enum walk_choice tree_visitor(void *context, const char *path, const struct stat *status);

/*
 * Visits all that lies beneath a folder, and follows no link. Returns false if the visitor stopped
 * it, or if the tree is too large or cannot be read. What a visit takes from the arena is freed
 * after it.
 */
bool tree_view_walk(const struct tree_view *view, const char *folder, tree_visitor *visit,
                    void *context);

/* Whether the view's files reach the host as copies, which have no other name. */
bool tree_view_is_stage(const struct tree_view *view);

/* A view as it would be once the folder `from` has been renamed to `to`. */
const struct tree_view *tree_view_moved(const struct tree_view *view, const char *from,
                                        const char *to);
