/*
 * The kernel's descriptor-based mount calls (open_tree, fsopen, move_mount, mount_setattr), which
 * glibc wraps only from 2.36. A "tree" is a descriptor of a mount and those beneath it. These
 * return -1 and errno.
 */
#pragma once

#include <linux/mount.h>
#include <stdbool.h>
#include <stdint.h>

enum {
    WRITABLE = MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV,
    READ_ONLY = WRITABLE | MOUNT_ATTR_RDONLY,
};

/* A detached copy of the mounts at a name, or at `dir` itself for "", with these MOUNT_ATTRs. */
int tree_copy(int dir, const char *name, uint64_t attributes);
int tree_restrict(int tree, uint64_t attributes);
/* Makes a detached tree an idmapped mount, by the maps of a user namespace. */
int tree_map_ids(int tree, int users);
int tree_attach(int tree, int dir, const char *name);
int tree_detach(const char *path);
/* By pivot_root(2), and the old root is detached. */
int tree_make_root(int tree);

/* A detached new file system. `options` is keys and values in turn, ending with NULL. */
int tree_create(const char *type, const char *const *options, uint64_t attributes);
int tree_reconfigure(int tree, const char *const *options);

/* Calls `work` in a child, which has entered a running sandbox's mount namespace and may mount. */
int tree_work_inside(int namespace, int (*work)(const void *context, int root), const void *context,
                     int root);
