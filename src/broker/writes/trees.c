#include "broker/writes/trees.h"

#include "broker/writes/lookup.h"
#include "executor/landlock.h"
#include "util/fd.h"
#include "util/path.h"

#include <errno.h>
#include <linux/magic.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>

enum {
    MOST_PINNED =
        12, /* of each kind, since each takes a descriptor. The rest are slower to find. */
};

static enum tree_kind kind_of(const struct spec *spec, const struct mount *mount)
{
    if (!landlock_leaves_to_broker(spec, mount))
        return TREE_OF_KERNEL;
    return mount_writes_host(mount) ? TREE_OF_HOST : TREE_PRIVATE;
}

/* What is written to /proc is judged by who opened the file, and that must not be sbx. */
static bool may_be_written(int place)
{
    struct statfs system;

    return fstatfs(place, &system) == 0 && !(system.f_flags & ST_RDONLY) &&
           system.f_type != PROC_SUPER_MAGIC;
}

/* One that is not there, or cannot be entered now, is told by its path later. */
static void pin(struct tree *tree, int root)
{
    OWNED_FD place = lookup_open_exactly(root, mount_writable_path(tree->mount));
    struct statx status;

    if (place < 0 || lookup_status(place, "", &status) < 0)
        return;
    if (!(status.stx_attributes & STATX_ATTR_MOUNT_ROOT) || !may_be_written(place))
        return;
    tree->mount_id = status.stx_mnt_id;
    tree->pin = fd_take(&place);
}

int trees_open(struct trees *trees, const struct spec *spec, int root, int store)
{
    size_t pinned[TREE_OF_HOST + 1] = {0};

    trees->root = root;
    list_each (mount, &spec->mounts) {
        if (!mount_is_writable(mount))
            continue;
        struct tree tree = {kind_of(spec, mount), mount, 0, -1, false};
        if (pinned[tree.kind]++ < MOST_PINNED)
            pin(&tree, root);
        list_push(&trees->writable, tree);
    }
    return lookup_status(store, "", &trees->store);
}

void trees_close(struct trees *trees)
{
    list_each (tree, &trees->writable)
        fd_close(&tree->pin);
}

struct tree trees_at_path(const struct trees *trees, const char *path)
{
    struct tree deepest = {TREE_OF_KERNEL, NULL, 0, -1, false};

    list_each (tree, &trees->writable)
        if (path_under(path, mount_writable_path(tree->mount)))
            deepest = *tree;
    return deepest;
}

/* One that is not pinned, that the host has within a granted folder, or that sbx has added since.
 */
static struct tree find_other_mount(const struct trees *trees, int folder, const char *name,
                                    const struct statx *status)
{
    struct tree found = {TREE_OF_KERNEL, NULL, 0, -1, false};
    const char *path = lookup_path_of(folder);
    struct statx inside;

    found.is_in_doubt = !path;
    if (!path)
        return found;
    path = *name ? path_join(path, name) : path;
    OWNED_FD place = lookup_open_exactly(trees->root, path);
    found.is_in_doubt =
        place < 0 && errno != ENOENT && trees_at_path(trees, path).kind == TREE_OF_HOST;
    if (place < 0 || lookup_status(place, "", &inside) < 0 ||
        inside.stx_mnt_id != status->stx_mnt_id)
        return found;
    if (!may_be_written(place))
        return found;
    found = trees_at_path(trees, path);
    if (found.kind == TREE_OF_HOST && status->stx_dev_major == trees->store.stx_dev_major &&
        status->stx_dev_minor == trees->store.stx_dev_minor)
        found.kind = TREE_PRIVATE;
    return found;
}

struct tree trees_find(const struct trees *trees, int folder, const char *name,
                       const struct statx *status)
{
    list_each (tree, &trees->writable)
        if (tree->mount_id == status->stx_mnt_id)
            return *tree;
    return find_other_mount(trees, folder, name, status);
}

const char *tree_host_path(const struct tree *tree, const char *path)
{
    const char *rest = path_under(path, tree->mount->path);

    if (!rest)
        return NULL;
    return *rest ? path_join(tree->mount->source, rest) : tree->mount->source;
}
