#include "backend/namespace/system_folders.h"

#include "backend/namespace/identity.h"
#include "backend/namespace/mount_api.h"
#include "backend/namespace/mount_points.h"
#include "backend/namespace/overlays.h"
#include "util/dir.h"
#include "util/fd.h"
#include "util/path.h"
#include "util/words.h"

#include <errno.h>
#include <sched.h>
#include <sys/wait.h>
#include <unistd.h>

/* Names in the tmpfs. */
#define CLOSED_FILE "closed-file"
#define CLOSED_FOLDER "closed-folder"
#define PUBLIC_SYS "public-sys"
#define EMPTY_LAYER "empty-layer"

static int exit_at_once(void *nothing)
{
    (void)nothing;
    _exit(0);
}

/* A child keeps its namespace until it is reaped. */
static int open_namespace(const char *uid_map, const char *gid_map)
{
    _Alignas(16) char stack[16384];
    pid_t child =
        clone(exit_at_once, stack + sizeof stack, CLONE_NEWUSER | CLONE_VM | CLONE_VFORK, NULL);

    if (child < 0)
        return -1;
    OWNED_FD process = open(arena_format("/proc/%d", child), O_PATH | O_CLOEXEC);
    int users = -1;
    if (file_write(process, "uid_map", uid_map) == 0 &&
        file_write(process, "gid_map", gid_map) == 0)
        users = openat(process, "ns/user", O_RDONLY | O_CLOEXEC);
    waitpid(child, NULL, __WALL);
    return users;
}

static int open_idmapped(const char *path, int *users)
{
    static const char all_but_root[] = "1 1 4294967294";
    OWNED_FD source = open_as_folder(AT_FDCWD, path);
    OWNED_FD tree = source < 0 ? -1 : tree_copy(source, "", READ_ONLY);

    if (tree < 0)
        return -1;
    if (*users < 0)
        *users = open_namespace(all_but_root, all_but_root);
    return *users < 0 || tree_map_ids(tree, *users) < 0 ? -1 : fd_take(&tree);
}

void system_folders_open(struct root_layout *layout)
{
    OWNED_FD users = -1;

    list_each (mount, &layout->spec->mounts) {
        int fd =
            mount_is_system_folder(layout->spec, mount) ? open_idmapped(mount->source, &users) : -1;
        if (fd >= 0)
            list_push(&layout->idmapped, (struct idmapped_folder){mount, fd});
    }
}

void image_open_idmapped(struct root_layout *layout)
{
    const struct spec *spec = layout->spec;
    OWNED_FD users = open_namespace(arena_format("%u %u 1", geteuid(), spec->uid),
                                    arena_format("%u %u 1", getegid(), spec->gid));
    const int fd = users < 0 ? -1 : open_idmapped(spec->image->path, &users);

    if (fd >= 0)
        list_push(&layout->idmapped, (struct idmapped_folder){spec->mounts.items, fd});
}

static int make_parts(int tmpfs)
{
    if (mkdirat(tmpfs, EMPTY_LAYER, 0755) < 0)
        return errno == EEXIST ? 0 : -1;
    return mkdirat(tmpfs, CLOSED_FOLDER, 0) < 0 ? -1 : mknodat(tmpfs, CLOSED_FILE, S_IFREG, 0);
}

/* Fails if there is a mount beneath the folder, which an overlay would leave out. */
static int cover_with_overlay(int folder)
{
    /* With no upper layer it takes two lower ones. */
    static const char *const options[] = {"lowerdir", ".:" TMPFS_PATH "/" EMPTY_LAYER, NULL};

    if (fchdir(folder) < 0 || identity_act_as_nobody() < 0)
        return -1;
    OWNED_FD tree = tree_create("overlay", options, READ_ONLY);
    identity_act_as_self();
    return tree < 0 ? -1 : tree_attach(tree, folder, "");
}

static int cover_folder(int tmpfs, int parent, const char *name, bool tries_overlay);

static int cover_entry(int tmpfs, int folder, const char *name, bool tries_overlay)
{
    struct stat status;

    if (fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return errno == ENOENT ? 0 : -1;
    bool is_folder = S_ISDIR(status.st_mode);
    if (status.st_mode & (is_folder ? S_IXOTH : S_IROTH))
        return is_folder ? cover_folder(tmpfs, folder, name, tries_overlay) : 0;
    if (!(status.st_mode & (is_folder ? S_IXUSR | S_IXGRP : S_IRUSR | S_IRGRP)))
        return 0;
    OWNED_FD stand_in = tree_copy(tmpfs, is_folder ? CLOSED_FOLDER : CLOSED_FILE, READ_ONLY);
    return stand_in < 0 ? -1 : tree_attach(stand_in, folder, name);
}

static int cover_folder(int tmpfs, int parent, const char *name, bool tries_overlay)
{
    OWNED_DIR dir = dir_open_no_links(parent, name);
    /* The network's settings, most of /proc/sys, are those of the step's own namespace. */
    const bool is_sysctl = strcmp(name, "proc/sys") == 0;

    if (!dir)
        return errno == ENOENT && !is_sysctl ? 0 : -1;
    if (tries_overlay && cover_with_overlay(dir->fd) == 0)
        return 0;
    errno = 0;
    for (const struct dirent *entry; (entry = dir_next(dir)); errno = 0)
        if (entry->d_type != DT_LNK && !(is_sysctl && strcmp(entry->d_name, "net") == 0) &&
            cover_entry(tmpfs, dir->fd, entry->d_name, tries_overlay) < 0)
            return -1;
    return errno ? -1 : 0;
}

/* sysfs takes no overlay, and is too large to walk. These are what programs look at. */
static int cover_sys(int tmpfs, int root)
{
    static const char *const shown =
        "class/net devices/system/cpu devices/system/node devices/virtual/net fs/cgroup "
        "kernel/mm/hugepages kernel/mm/transparent_hugepage";

    if (mkdirat(tmpfs, PUBLIC_SYS, 0755) < 0)
        return -1;
    each_word (name, shown, " ") {
        char *point = path_join(PUBLIC_SYS, name);
        OWNED_FD tree = tree_copy(root, path_join("sys", name), 0);
        if (tree < 0 && errno == ENOENT)
            continue;
        if (tree < 0 || make_node(tmpfs, point, S_IFDIR | 0755, NULL) < 0 ||
            tree_attach(tree, tmpfs, point) < 0)
            return -1;
    }
    OWNED_FD whole = tree_copy(tmpfs, PUBLIC_SYS, READ_ONLY);
    return whole < 0 ? -1 : tree_attach(whole, root, "sys");
}

int system_folder_cover(const struct root_layout *layout, const struct mount *mount)
{
    const int root = layout->root, tmpfs = layout->tmpfs;
    const struct spec *spec = layout->spec;
    bool is_kernels = spec->real_root && (mount->kind == MOUNT_PROC || mount->kind == MOUNT_SYS);

    if (!is_kernels && !mount_is_system_folder(spec, mount))
        return 0;
    list_each (folder, &layout->idmapped)
        if (folder->mount == mount)
            return tree_attach(folder->fd, root, mount->path + 1);
    /* Whoever names a device or a part of /sys needs the rest too (plan/restrictions.c). */
    if (mount->kind == MOUNT_SYS)
        return mount_has_children(spec, mount) ? 0 : cover_sys(tmpfs, root);
    if (make_parts(tmpfs) < 0)
        return -1;
    /* procfs takes no overlay. */
    if (mount->kind == MOUNT_PROC)
        return cover_folder(tmpfs, root, "proc/sys", false);
    return cover_folder(tmpfs, root, mount->path + 1, true);
}
