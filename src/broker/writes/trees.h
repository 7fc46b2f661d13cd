/*
 * Who makes a write, by the mount on which it falls. This mirrors the Landlock rules of a checked
 * step (executor/landlock.h). A mount is known by its id, and never by a path alone: a descriptor
 * from outside the sandbox has a path too.
 */
#pragma once

#include "plan/spec.h"

enum tree_kind {
    TREE_OF_KERNEL, /* Landlock allows or refuses it, as it does under direct writes */
    TREE_PRIVATE,   /* the step's own, but Landlock can have no rule for it */
    TREE_OF_HOST,
};

struct tree {
    enum tree_kind kind;
    const struct mount *mount;
    uint64_t mount_id; /* 0 if it is not pinned */
    int pin;           /* keeps another mount from getting that id */
    bool is_in_doubt;  /* TREE_OF_KERNEL only because its path could not be followed */
};

struct trees {
    LIST(struct tree) writable;
    int root;
    struct statx store; /* the sandbox's tmpfs */
};

/* Returns -1 and errno. */
int trees_open(struct trees *trees, const struct spec *spec, int root, int store);
void trees_close(struct trees *trees);

/* Of `name` in a folder, or of the descriptor itself if that is "". `status` is its status. */
struct tree trees_find(const struct trees *trees, int folder, const char *name,
                       const struct statx *status);
/* By a path inside alone, which is no ground for making a write. */
struct tree trees_at_path(const struct trees *trees, const char *path);
/* Where a path within a tree of the host's lies on the host, or NULL if it is not in the tree. */
const char *tree_host_path(const struct tree *tree, const char *path);
