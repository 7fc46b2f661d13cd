/*
 * Finds the files that a write means, and by their mount, who makes the write: the kernel or the
 * broker. This mirrors the Landlock rules of a checked step (backend/ruleset.h). A mount is known
 * by its id, and never by a path alone: a descriptor from outside the sandbox has a path too.
 */
#pragma once

#include "broker/writes/write.h"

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
    size_t most; /* that the list has room for */
    int root;
    struct statx tmpfs; /* the sandbox's own */
};

/* One of a call's names, and the tree that it lies in. */
struct place {
    struct found *found;
    struct tree tree;
};

/* Those that return an int return -1 and errno. */
int trees_open(struct trees *trees, const struct spec *spec, int root, int tmpfs);
/* For a sandbox with no mounts, once the spec's have been replaced. None is newly writable. */
void trees_renew(struct trees *trees, const struct spec *spec);
void trees_close(struct trees *trees);
/* By a path inside alone, which is no ground for making a write. */
struct tree trees_at_path(const struct trees *trees, const char *path);

/* The caller closes both `found`s. The target's tree says who makes the write. */
int places_find(const struct trees *trees, const struct lookup *lookup,
                const struct write_request *request, struct place *target, struct place *source);
/* For a call on the file itself, which may be a mount of its own, or have lost its name. */
int place_find_tree(const struct trees *trees, const struct lookup *lookup, struct place *place);
/* With a translator: readies a scratch folder for a write. Returns an errno value,
 * WRITE_NAME_CHANGED or 0. */
int places_copy_up(const struct spec *spec, const struct write_request *request,
                   const struct found *target, const struct found *source);
/* After places_find() with a translator: the errno value that mounts would give a write, or 0. */
int refusal_of_mounts(const struct spec *spec, const struct write_request *request,
                      const struct place *target, const struct place *source);
/* Whether it opens a new file with no name, by O_TMPFILE. */
bool request_is_tmpfile(const struct write_request *request);
