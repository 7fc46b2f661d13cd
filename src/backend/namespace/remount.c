#include "backend/namespace/remount.h"

#include "backend/namespace/mount_api.h"
#include "backend/namespace/mount_points.h"
#include "util/fd.h"

#include <errno.h>
#include <sys/stat.h>
#include <unistd.h>

static bool protects(const struct mount *mount)
{
    /* Default masks are looked after by backend/namespace/live_masks.h. */
    if (!mount->parent || !mount_is_host(mount->parent) || (mount->is_default_mask && mount->view))
        return false;
    return mount->kind == MOUNT_HIDDEN || mount->kind == MOUNT_TEXT ||
           (mount->parent->kind == MOUNT_WRITE &&
            (mount->kind == MOUNT_GUARD || mount->kind == MOUNT_READ));
}

/* Opens what is at the mount's path if that is the bare host file, and not a mount. Else -1. */
static int open_exposed(int root, const struct mount *mount, struct statx *status)
{
    OWNED_FD place =
        protects(mount) ? open_no_links(root, mount->path + 1, O_PATH | O_NOFOLLOW, 0) : -1;

    if (place < 0 || statx(place, "", AT_EMPTY_PATH, STATX_TYPE, status) < 0 ||
        status->stx_attributes & STATX_ATTR_MOUNT_ROOT)
        return -1;
    return fd_take(&place);
}

/* Older kernels copy only from an attached tree. It is sealed before the step could get at it. */
static int make_stand_in(const struct mount *mount, bool is_folder)
{
    OWNED_FD tmpfs = tree_create("tmpfs", NULL, WRITABLE);
    bool has_text = (mount->kind == MOUNT_TEXT || mount->view) && !is_folder;
    int made = tmpfs < 0   ? -1
               : is_folder ? mkdirat(tmpfs, "it", 0)
               : has_text && S_ISLNK(mount->mode)
                   ? symlinkat(mount->source, tmpfs, "it")
                   : mknodat(tmpfs, "it", S_IFREG | (has_text ? 0644 : 0), 0);

    if (made < 0 ||
        (has_text && !S_ISLNK(mount->mode) &&
         file_fill(tmpfs, "it", mount->view ?: mount->source, mount->size) < 0) ||
        tree_restrict(tmpfs, READ_ONLY) < 0 || tree_attach(tmpfs, AT_FDCWD, SANDBOX_LATE) < 0)
        return -1;
    OWNED_FD copy = tree_copy(tmpfs, "it", READ_ONLY);
    return tree_detach(SANDBOX_LATE) < 0 ? -1 : fd_take(&copy);
}

static int remount_inside(const void *context, int root)
{
    const struct spec *spec = context;
    struct statx status;

    list_each (mount, &spec->mounts) {
        OWNED_FD place = open_exposed(root, mount, &status);
        if (place < 0)
            continue;
        OWNED_FD tree = mount_is_host(mount) ? tree_copy(place, "", READ_ONLY)
                                             : make_stand_in(mount, S_ISDIR(status.stx_mode));
        /* ENOENT: the host has replaced it yet again, and the next round will see to that. */
        if ((tree < 0 || tree_attach(tree, place, "") < 0) && errno != ENOENT)
            return -1;
    }
    return 0;
}

int remount_all(const struct spec *spec, int root, int namespace, struct error *error)
{
    list_each (mount, &spec->mounts) {
        struct statx status;
        OWNED_FD place = open_exposed(root, mount, &status);
        if (place < 0)
            continue;
        if (tree_work_inside(namespace, remount_inside, spec, root) == 0)
            return 0;
        return fail_errno(error, "the host replaced %s, and sbx cannot protect the new file",
                          mount->path);
    }
    return 0;
}

static int cover_inside(const void *context, int root)
{
    const struct mount *mask = context;
    OWNED_FD place = open_no_links(root, mask->path + 1, O_PATH | O_NOFOLLOW, 0);
    OWNED_FD tree = place < 0 ? -1 : make_stand_in(mask, false);

    /* ENOENT: the host is replacing it, and the next round will see to that. */
    return (tree < 0 || tree_attach(tree, place, "") < 0) && errno != ENOENT ? -1 : 0;
}

int remount_cover(const struct mount *mask, int root, int namespace, struct error *error)
{
    if (tree_work_inside(namespace, cover_inside, mask, root) < 0)
        return fail_errno(error, "cannot mask %s", mask->path);
    return 0;
}

static int uncover_inside(const void *context, int root)
{
    const char *path = context;

    for (;;) {
        OWNED_FD place = open_no_links(root, path + 1, O_PATH | O_NOFOLLOW, 0);
        struct statx status;
        if (place < 0 || statx(place, "", AT_EMPTY_PATH, STATX_TYPE, &status) < 0 ||
            !(status.stx_attributes & STATX_ATTR_MOUNT_ROOT) || !S_ISREG(status.stx_mode))
            return 0;
        /* No link is on the way, and the folders there are pinned. */
        if (tree_detach(path) < 0)
            return -1;
    }
}

int remount_uncover(const char *path, int root, int namespace, struct error *error)
{
    if (tree_work_inside(namespace, uncover_inside, path, root) < 0)
        return fail_errno(error, "cannot take the mask off %s", path);
    return 0;
}

/* Each has a place of its own, with a lid on it, so the host's removing one undoes no other. */
static int pin_inside(const void *context, int root)
{
    const string_list *folders = context;
    OWNED_FD shelf = tree_create("tmpfs", (const char *[]){"mode", "0", NULL}, WRITABLE);

    for (size_t i = 0; i <= folders->count; i++)
        if (shelf < 0 || mkdirat(shelf, i ? arena_format("%zu", i) : "lid", 0) < 0)
            return -1;
    if (tree_restrict(shelf, READ_ONLY) < 0 || tree_attach(shelf, AT_FDCWD, SANDBOX_LATE) < 0)
        return -1;
    for (size_t i = 0; i < folders->count; i++) {
        OWNED_FD folder = open_no_links(root, folders->items[i] + 1, O_PATH | O_DIRECTORY, 0);
        if (folder < 0)
            continue;
        OWNED_FD tree = tree_copy(folder, "", READ_ONLY);
        OWNED_FD lid = tree < 0 ? -1 : tree_copy(shelf, "lid", READ_ONLY);
        /* ENOENT: the host has just removed it. */
        if ((lid < 0 || tree_attach(tree, shelf, arena_format("%zu", i + 1)) < 0 ||
             tree_attach(lid, tree, "") < 0) &&
            errno != ENOENT)
            return -1;
    }
    return 0;
}

int remount_pin(const string_list *folders, int root, int namespace, struct error *error)
{
    if (tree_work_inside(namespace, pin_inside, folders, root) < 0)
        return fail_errno(error, "cannot pin the folder %s", folders->items[0]);
    return 0;
}
