#include "backend/namespace/live_trees.h"

#include "backend/namespace/live_mounts.h"
#include "backend/namespace/mount_api.h"
#include "backend/namespace/mount_points.h"
#include "util/digest.h"
#include "util/fd.h"
#include "util/path.h"
#include "util/sorted.h"
#include "util/words.h"

#include <errno.h>
#include <linux/nsfs.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

bool live_tree_can_hold(const struct mount *mount, bool is_top)
{
    const enum mount_kind kind = mount->kind, above = mount->parent->kind;

    if (mount->stage || (mount->parent->stage && above != MOUNT_PERSISTENT) || mount->copy ||
        mount->is_decoy)
        return false;
    if (is_top)
        return (kind == MOUNT_READ || kind == MOUNT_WRITE || kind == MOUNT_SOCKET) &&
               strcmp(mount->path, mount->source) == 0 &&
               (above == MOUNT_EMPTY || above == MOUNT_PRIVATE || above == MOUNT_PERSISTENT ||
                above == MOUNT_READ);
    if (!mount_is_host(mount->parent))
        return false;
    return kind == MOUNT_HIDDEN || kind == MOUNT_TEXT ||
           ((kind == MOUNT_GUARD || kind == MOUNT_READ) &&
            mount_leads_to(mount->parent, mount->path, mount->source));
}

static int handle(const struct tree_exchange *self, enum sandbox_handle which)
{
    return self->sandbox->handles[which];
}

static bool is_top(const struct tree_exchange *self, const struct mount *mount)
{
    return strings_have(&self->new_tops, mount->path);
}

/* A read-only folder of sbx's is written by way of the tmpfs that holds it. */
static const char *point_of(const struct tree_exchange *self, const struct mount *top, int *base)
{
    const struct mount *above = spec_find(self->built, top->parent->path);

    *base = handle(self, above->kind == MOUNT_EMPTY ? HANDLE_PRIVATE_TMPFS : HANDLE_ROOT);
    return above->kind == MOUNT_EMPTY ? path_join("/", tmpfs_path(self->built, above, top->path))
                                      : top->path;
}

static int make_point(const struct tree_exchange *self, const struct mount *top)
{
    int base;
    const char *path = point_of(self, top, &base);
    OWNED_FD point = open_making(base, path, S_ISDIR(top->mode) ? S_IFDIR | 0755 : S_IFREG | 0644);
    struct stat status;

    if (point < 0 || fstat(point, &status) < 0)
        return -1;
    errno = EEXIST;
    return !S_ISLNK(status.st_mode) && S_ISDIR(status.st_mode) == S_ISDIR(top->mode) ? 0 : -1;
}

/* An empty one would pass for the host's. */
static void remove_point(const struct tree_exchange *self, const struct mount *top)
{
    int base;
    const char *path = point_of(self, top, &base);
    OWNED_FD folder = open_as_folder(base, arena_format(".%s", path_parent(path)));
    struct stat status;

    if (fstatat(folder, path_name(path), &status, AT_SYMLINK_NOFOLLOW) == 0 &&
        (S_ISDIR(status.st_mode) || !status.st_size))
        unlinkat(folder, path_name(path), S_ISDIR(status.st_mode) ? AT_REMOVEDIR : 0);
}

/*
 * Landlock lets a box connect only to the sockets that it started with, and to those beneath
 * SANDBOX_SOCKETS. So a later one is mounted there, and a link to it at its own path.
 */
static struct mount socket_place(const struct tree_exchange *self, const struct mount *socket)
{
    struct mount place = *socket;

    place.path = path_join(SANDBOX_SOCKETS, digest_string(socket->path));
    place.parent = spec_find(self->built, SANDBOX_SOCKETS);
    return place;
}

static int open_mounted(const struct tree_exchange *self, const char *path)
{
    OWNED_FD tree = open_place(handle(self, HANDLE_ROOT), path + 1);
    struct statx status;

    if (tree < 0 || statx(tree, "", AT_EMPTY_PATH, STATX_TYPE, &status) < 0)
        return -1;
    return status.stx_attributes & STATX_ATTR_MOUNT_ROOT ? fd_take(&tree) : -1;
}

/* What is to be put away for one top. */
struct old_tree {
    int tree, link; /* the second is -1 unless it leads to a socket */
};

/* A step can rename the folders above a mount in its own home or /tmp, and so move the mount. */
static int open_old(const struct tree_exchange *self, const struct mount *top, struct old_tree *old)
{
    OWNED_FD host = open_place(AT_FDCWD, top->source);

    if (top->kind == MOUNT_SOCKET &&
        (old->tree = open_mounted(self, socket_place(self, top).path)) >= 0) {
        old->link = open_mounted(self, top->path);
        return 0;
    }
    old->tree = open_mounted(self, top->path);
    return old->tree >= 0 && host >= 0 && fds_have_same_file(old->tree, host) ? 0 : -1;
}

/* ---- In a child, whose descriptors end with it ---- */

static int enter_sandbox(const struct tree_exchange *self)
{
    return setns(handle(self, HANDLE_MOUNT_NAMESPACE), CLONE_NEWNS);
}

static int attach_at(int tree, int folder, const char *path)
{
    OWNED_FD place = tree < 0 ? -1 : open_place(folder, path);

    return place < 0 ? -1 : tree_attach(tree, place, "");
}

static int copy_at(int folder, const char *path, uint64_t attributes)
{
    OWNED_FD place = open_place(folder, path);

    return place < 0 ? -1 : tree_copy(place, "", attributes);
}

/* Leaves in `trees`, at the index of each top, a detached tree with all that belongs in it. */
static int assemble(const struct tree_exchange *self, int *trees)
{
    const struct mount *first = self->new.items, *top = first;

    /* Only a namespace of the sandbox's user can give copies of the host's mounts. */
    if (unshare(CLONE_NEWNS) < 0)
        return -1;
    list_each (mount, &self->new)
        if (is_top(self, mount) &&
            (trees[mount - first] = copy_at(AT_FDCWD, mount->source,
                                            mount->kind == MOUNT_WRITE ? WRITABLE : READ_ONLY)) < 0)
            return -1;
    if (enter_sandbox(self) < 0 || unshare(CLONE_NEWNS) < 0)
        return -1;
    list_each (mount, &self->new) {
        if (is_top(self, mount)) {
            top = mount;
            if (attach_at(trees[top - first], AT_FDCWD, top->path) < 0)
                return -1;
            continue;
        }
        /* From the top's descriptor, since a step may have put another folder at its path. */
        const char *inner = path_under(mount->path, top->path);
        OWNED_FD tree = mount_is_host(mount) ? copy_at(trees[top - first], inner, READ_ONLY)
                                             : live_stand_in(mount, S_ISDIR(mount->mode));
        if (attach_at(tree, trees[top - first], inner) < 0)
            return -1;
    }
    list_each (mount, &self->new)
        if (is_top(self, mount) &&
            (trees[mount - first] = tree_copy(trees[mount - first], "", 0)) < 0)
            return -1;
    return enter_sandbox(self);
}

/* Into a file system that is covered by another, where no path leads. */
static int put_away(int tree, bool is_folder)
{
    OWNED_FD store = tree_create("tmpfs", NULL, WRITABLE);
    OWNED_FD lid = tree_create("tmpfs", (const char *[]){"mode", "0", NULL}, READ_ONLY);
    char name[] = "it";

    if (store < 0 || lid < 0 || make_node(store, name, is_folder ? S_IFDIR : S_IFREG, NULL) < 0)
        return -1;
    if (tree_restrict(store, READ_ONLY) < 0 || tree_attach(store, AT_FDCWD, SANDBOX_LATE) < 0 ||
        tree_attach(lid, store, "") < 0)
        return -1;
    return tree_attach(tree, store, name) < 0 ? -1 : tree_restrict(tree, READ_ONLY);
}

static int attach_top(const struct tree_exchange *self, const struct mount *top, int tree)
{
    if (top->kind != MOUNT_SOCKET)
        return attach_at(tree, AT_FDCWD, top->path);
    const char *place = socket_place(self, top).path;
    OWNED_FD link =
        live_stand_in(&(struct mount){.kind = MOUNT_TEXT, .source = place, .mode = S_IFLNK}, false);
    return attach_at(tree, AT_FDCWD, place) < 0 ? -1 : attach_at(link, AT_FDCWD, top->path);
}

/* Returns 0 or an errno value. */
static int exchange_inside(const struct tree_exchange *self, const struct old_tree *old)
{
    int *trees = arena_alloc((self->new.count + 1) * sizeof *trees);

    umask(0);
    if (prctl(PR_SET_DUMPABLE, 0, 0, 0, 0) < 0 ||
        setns(ioctl(handle(self, HANDLE_MOUNT_NAMESPACE), NS_GET_USERNS), CLONE_NEWUSER) < 0 ||
        assemble(self, trees) < 0)
        return errno;
    list_each (top, &self->old) {
        const struct old_tree *one = &old[top - self->old.items];
        if (put_away(one->tree, S_ISDIR(top->mode)) < 0 ||
            (one->link >= 0 && put_away(one->link, false) < 0))
            return ENOTRECOVERABLE;
    }
    list_each (mount, &self->new)
        if (is_top(self, mount) && attach_top(self, mount, trees[mount - self->new.items]) < 0)
            return ENOTRECOVERABLE;
    return 0;
}

/* ---- In the sandbox's owner ---- */

static int prepare(const struct tree_exchange *self, struct old_tree *old, struct error *error)
{
    list_each (top, &self->old)
        if (open_old(self, top, &old[top - self->old.items]) < 0)
            return fail(error, "%s has been moved or replaced, in the box or on the host",
                        top->path);
    list_each (mount, &self->new) {
        if (!is_top(self, mount))
            continue;
        /* Its mount point would have to be made beneath the tree that is still there. */
        list_each (top, &self->old)
            if (path_under(path_parent(mount->path), top->path))
                return fail(error, "%s lies in it", mount->path);
        const struct mount place = mount->kind == MOUNT_SOCKET ? socket_place(self, mount) : *mount;
        if (make_point(self, mount) < 0 || make_point(self, &place) < 0)
            return fail_errno(error, "cannot make %s in the box", mount->path);
    }
    return 0;
}

static int run_child(const struct tree_exchange *self, const struct old_tree *old,
                     struct error *error)
{
    const pid_t pid = fork();
    int ended = -1;

    if (pid == 0)
        _exit(exchange_inside(self, old));
    if (pid < 0)
        return fail_errno(error, "cannot change the box's mounts");
    TEMP_FAILURE_RETRY(waitpid(pid, &ended, 0));
    errno = WIFEXITED(ended) ? WEXITSTATUS(ended) : ENOTRECOVERABLE;
    return errno ? fail_errno(error, "cannot change the box's mounts") : 0;
}

int live_trees_exchange(const struct tree_exchange *self, struct error *error)
{
    struct old_tree *old =
        memset(arena_alloc((self->old.count + 1) * sizeof *old), -1, self->old.count * sizeof *old);
    const int result = prepare(self, old, error) < 0 ? -1 : run_child(self, old, error);

    list_each (top, &self->old) {
        fd_close(&old[top - self->old.items].tree);
        fd_close(&old[top - self->old.items].link);
        if (result < 0 || strings_have(&self->new_tops, top->path))
            continue;
        remove_point(self, top);
        if (top->kind == MOUNT_SOCKET) {
            const struct mount place = socket_place(self, top);
            remove_point(self, &place);
        }
    }
    return result;
}
