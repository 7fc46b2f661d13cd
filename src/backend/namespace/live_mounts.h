/*
 * Keeps a running sandbox's protective mounts true. When the host renames a file over a guarded or
 * hidden one, as editors and `git config` do, the kernel detaches the mount that protected it, so
 * it is put back. When the host edits a masked file, a fresh view is mounted. A live box also gains
 * hides, guards and masks for files that came later. A child that joins the sandbox's namespaces
 * makes the mounts. A box may last for days, so no call but the first leaves anything in the arena.
 */
#pragma once

#include "plan/spec.h"

/* A pin keeps its folder's inode in use, so no other folder can have that number. */
struct pin {
    const char *path;
    ino_t inode; /* of the folder that had the name when it was pinned, or 0 */
};

struct live_mounts {
    const struct policy *policy;
    const struct spec *spec;
    int root, namespace;         /* the sandbox's, which the caller fills in once it has them */
    LIST(struct pin) first_pins; /* root_pins(), until the host removes one of them */
    LIST(struct pin) pins;   /* by their paths inside. This list and the next two are malloc'd */
    mount_list added;        /* whose parents are the spec's mounts */
    masked_file_list masked; /* the default masks, with no `links` */
};

/* While the sandbox is built, with only `policy` and `spec` set. These two return -1 and errno. */
int live_mounts_start(struct live_mounts *self);
/* Hides or guards a resolved host path wherever it is shown, from the next live_mounts_restore().
 */
int live_mounts_protect(struct live_mounts *self, enum mount_kind kind, const char *path);
/* The same for what `hide` and `mask` rules match now. It also chooses the default masks afresh. */
int live_mounts_renew(struct live_mounts *self, const char *workspace, struct error *error);
/* Once trees have been exchanged (live_trees.h). Returns -1 and errno. */
int live_mounts_change(struct live_mounts *self, const struct policy *policy,
                       const struct spec *spec);
/* In the sandbox's namespaces: a detached tree for a hidden or generated file, or -1 and errno. */
int live_stand_in(const struct mount *mount, bool is_folder);
/* Drops the guards of files that the host has removed, so that a step may use their names. */
void live_mounts_forget_removed(struct live_mounts *self);
/* Each `path` inside at which the spec shows a resolved host path, with its `parent`. */
mount_list live_mounts_places(const struct spec *spec, const char *path);
/* For a sandbox with no mounts: the spec's as they should be now. Their `parent`s are void. */
mount_list live_mounts_now(const struct live_mounts *self);
/* Mounts whatever is missing or stale. Fails if a path is exposed and stays so. */
int live_mounts_restore(struct live_mounts *self, struct error *error);
