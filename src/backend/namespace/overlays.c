#include "backend/namespace/overlays.h"

#include "backend/namespace/mount_api.h"
#include "backend/namespace/owner_layer.h"
#include "plan/certificates.h"
#include "util/digest.h"
#include "util/fd.h"
#include "util/path.h"
#include "util/words.h"

#include <errno.h>
#include <linux/magic.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    MOST_FILE_BYTES = 8 << 20,
};

static const char *name_of(const struct stage *stage)
{
    return arena_format("s%.8s", digest_string(stage->path));
}

/* Layers are named by links in the tmpfs, so that no byte of a host's path gets into an option. */
static int create(const struct stage *stage, int folder, int host)
{
    const char *base = path_join(TMPFS_PATH, name_of(stage)), *lower = "";

    if (mkdirat(folder, "host", 0700) < 0 || tree_attach(host, folder, "host") < 0)
        return -1;
    if (symlinkat(stage->work, folder, "work") < 0)
        return -1;
    for (size_t i = 0; i < stage->layers.count; i++) {
        if (symlinkat(stage->layers.items[i], folder, arena_format("%zu", i)) < 0)
            return -1;
        lower = i ? arena_format("%s%s/%zu:", lower, base, i) : "";
    }
    /* Without `volatile`, the end of each step would wait for a sync of the whole disk. */
    const char *options[] = {"lowerdir",  arena_format("%s%s/host", lower, base),
                             "upperdir",  path_join(base, "0"),
                             "workdir",   path_join(base, "work"),
                             "userxattr", NULL,
                             "volatile",  NULL,
                             NULL};
    return tree_create("overlay", options, WRITABLE);
}

/* The kernel makes these with no mode at all, which would stop a user's `rm -r` of the state. */
static int open_work(const struct stage *stage)
{
    each_word (name, "work work/incompat work/incompat/volatile", " ")
        if (chmod(path_join(stage->work, name), 0700) < 0 && errno != ENOENT)
            return -1;
    return 0;
}

/* A mount beneath the folder is locked to it, and the kernel then copies neither. */
static bool has_mount_beneath(int folder)
{
    OWNED_FD alone = (int)syscall(SYS_open_tree, folder, "",
                                  OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_EMPTY_PATH);

    return alone < 0 && errno == EINVAL;
}

/* `given` is a detached mount to use for the stage's path, or -1. */
static int overlay_mount(const struct stage *stage, int given, int tmpfs, struct error *error)
{
    if (mkdirat(tmpfs, name_of(stage), 0700) < 0)
        return errno == EEXIST ? 0 : fail_errno(error, "cannot stage %s", stage->path);
    OWNED_FD folder = open_no_links(tmpfs, name_of(stage), O_PATH, 0);
    OWNED_FD source = open_as_folder(AT_FDCWD, stage->path);
    OWNED_FD host = given >= 0   ? fcntl(given, F_DUPFD_CLOEXEC, 0)
                    : source < 0 ? -1
                                 : tree_copy(source, "", READ_ONLY);
    if (folder < 0 || host < 0 || mkdirat(folder, "merged", 0700) < 0)
        return fail_errno(error, "cannot stage %s", stage->path);

    OWNED_FD tree = create(stage, folder, host);
    if (tree >= 0 && open_work(stage) == 0 && tree_attach(tree, folder, "merged") == 0)
        return 0;
    error_set_errno(error, "cannot mount an overlay for %s", stage->path);
    if (has_mount_beneath(source))
        return fail(error,
                    "cannot stage %s, since something is mounted beneath it (`findmnt` shows what; "
                    "unmount that, stage a clone, or run without --stage)",
                    stage->path);
    error_append(error, " (`sbx doctor` checks the kernel and the state folder; if they pass, "
                        "stage a clone on a local disk)");
    return -1;
}

int overlays_mount(const struct spec *spec, int tmpfs, struct error *error)
{
    list_each (mount, &spec->mounts)
        if (mount->stage && overlay_mount(mount->stage, -1, tmpfs, error) < 0)
            return -1;
    return 0;
}

int overlay_copy(int tmpfs, const struct stage *stage, const char *path, uint64_t attributes)
{
    const char *inside =
        arena_format("%s/merged/%s", name_of(stage), path_under(path, stage->path));
    OWNED_FD source = open_place(tmpfs, inside);

    return source < 0 ? -1 : tree_copy(source, "", attributes);
}

/* It goes first, to beat the image's line for the same id. Root's is only added if missing. */
static int add_line(int root, const char *name, const char *line)
{
    const char *path = path_join("etc", name);
    bool is_root = after_prefix(line, "root:");
    BUFFER(text, MOST_FILE_BYTES);
    struct stat status;

    mkdirat(root, "etc", 0755);
    OWNED_FD old = open_in_root(root, path, READ_FLAGS);
    buffer_add_string(&text, "\n");
    if (old >= 0 && fstat(old, &status) == 0 && S_ISREG(status.st_mode) &&
        buffer_read(&text, old) < 0)
        return -1;
    if (strstr(buffer_string(&text), is_root ? "\nroot:" : arena_format("\n%s", line)))
        return 0;
    OWNED_FD folder = open_in_root(root, "etc", O_PATH | O_DIRECTORY);
    if (folder < 0 || (unlinkat(folder, name, 0) < 0 && errno != ENOENT))
        return -1;
    return file_create(folder, name, arena_format("%s%s", line, text.data + 1), 0644);
}

static void make_missing_folder(int root, const char *path)
{
    OWNED_FD found = open_in_root(root, path, O_PATH);

    if (found >= 0 || errno != ENOENT || !path[1])
        return;
    make_missing_folder(root, path_parent(path));
    OWNED_FD above = open_in_root(root, path_parent(path), O_PATH | O_DIRECTORY);
    mkdirat(above, path_name(path), 0755);
}

int image_mount(const struct root_layout *layout, struct error *error)
{
    const int tmpfs = layout->tmpfs;
    const struct spec *spec = layout->spec;
    const bool is_for_owner = spec->image_id && spec->uid != spec->caller;
    struct stage overlay = *spec->image;
    int idmapped = -1;

    list_each (folder, &layout->idmapped)
        if (folder->mount->kind == MOUNT_IMAGE)
            idmapped = folder->fd;

    if (!overlay.layers.count) {
        list_push(&overlay.layers, TMPFS_PATH "/" IMAGE_UPPER);
        overlay.work = TMPFS_PATH "/image-work";
        if (mkdir(overlay.layers.items[0], 0755) < 0 || mkdir(overlay.work, 0700) < 0)
            return fail_errno(error, "cannot make a layer over the image %s", overlay.path);
    }
    if (spec->separate_users) {
        const string_list above = overlay.layers;
        overlay.layers = (string_list){0};
        list_append(&overlay.layers, &above);
        list_push(&overlay.layers, owner_layer_path(spec));
    }
    if (is_for_owner && (idmapped < 0 || overlay_mount(&overlay, idmapped, tmpfs, error) < 0))
        return fail(error,
                    "cannot show root's image to user %u, who owns the workspace: that takes an "
                    "idmapped mount under an overlay, so Linux 5.19 and a local disk (run sbx as "
                    "that user)",
                    spec->uid);
    if (!is_for_owner && overlay_mount(&overlay, -1, tmpfs, error) < 0)
        return fail(error,
                    "cannot lay an overlay over the image %s (unmount what `findmnt` shows beneath "
                    "it; `sbx doctor` checks the kernel)",
                    overlay.path);
    OWNED_FD root = overlay_copy(tmpfs, &overlay, overlay.path, WRITABLE);
    if (root < 0 || (layout->image_user && (add_line(root, "passwd", layout->image_user) < 0 ||
                                            add_line(root, "group", layout->image_group) < 0)))
        return fail_errno(error, "cannot add the step's account to the image %s", overlay.path);
    /* As Docker does. If it fails, so does the command's start, unless it starts elsewhere. */
    if (spec->working_dir)
        make_missing_folder(root, spec->working_dir);
    return fd_take(&root);
}

/* It is copied unparsed: unlike a link of the host's, an image's can lead to nothing hidden. */
static int extend_bundle(const char *authority, int tmpfs, int root, const char *path)
{
    OWNED_FD old = open_in_root(root, path, READ_FLAGS);
    const char *name = arena_format("image-%s", path_name(path));
    BUFFER(text, MOST_FILE_BYTES);

    /* Most are links to another of them, which has the authority by then. */
    if (fd_read_regular(old, &text) < 0 || strstr(buffer_string(&text), authority))
        return 0;
    if (file_create(tmpfs, name, arena_format("%s\n%s", buffer_string(&text), authority), 0644) < 0)
        return -1;
    OWNED_FD tree = tree_copy(tmpfs, name, READ_ONLY);
    return tree < 0 ? -1 : tree_attach(tree, old, "");
}

int image_add_authority(const struct spec *spec, int tmpfs, int root, struct error *error)
{
    for (size_t i = 0; spec->authority && i < system_bundle_count; i++)
        if (extend_bundle(spec->authority, tmpfs, root, system_bundles[i]) < 0)
            return fail_errno(error, "cannot add sbx's authority to the image's %s",
                              system_bundles[i]);
    return 0;
}

static int refresh_inside(const void *context, int root)
{
    const struct spec *spec = context;

    list_each (stage, &spec->stages) {
        /* Any mount of it will do. A step may have moved some, by renaming a folder above. */
        list_each (mount, &spec->mounts) {
            OWNED_FD place = mount->stage == stage && mount->kind != MOUNT_SCRATCH
                                 ? open_no_links(root, mount->path + 1, O_PATH, 0)
                                 : -1;
            if (place >= 0 && tree_reconfigure(place, NULL) == 0)
                break;
            if (place >= 0 && errno != EINVAL)
                return -1;
        }
    }
    return 0;
}

int overlays_refresh(const struct spec *spec, int root, int namespace, struct error *error)
{
    if (!spec->stages.count || tree_work_inside(namespace, refresh_inside, spec, root) == 0)
        return 0;
    return fail_errno(error, "cannot show the box what has changed in %s",
                      spec->stages.items->path);
}

static bool is_stale_guard(const struct mount *mount, int root)
{
    if (mount->kind != MOUNT_GUARD || !mount->stage || !S_ISREG(mount->mode) ||
        mount->parent->kind != MOUNT_WRITE)
        return false;
    OWNED_FD place = open_place(root, mount->path + 1);
    struct statx seen;
    struct statfs disk;
    struct stat host;

    /* Anything else is a stand-in that lies over the guard. */
    if (place < 0 || fstatfs(place, &disk) < 0 || disk.f_type != OVERLAYFS_SUPER_MAGIC)
        return false;
    if (statx(place, "", AT_EMPTY_PATH, STATX_INO, &seen) < 0 ||
        !(seen.stx_attributes & STATX_ATTR_MOUNT_ROOT) || lstat(mount->source, &host) < 0)
        return false;
    /* An overlay may use the high bits for itself. */
    return (uint32_t)seen.stx_ino != (uint32_t)host.st_ino;
}

string_list overlays_stale_guards(const struct spec *spec, int root)
{
    string_list paths = {0};

    list_each (mount, &spec->mounts)
        if (is_stale_guard(mount, root))
            list_push(&paths, mount->path);
    return paths;
}

static int unmount_inside(const void *context, int root)
{
    const string_list *paths = context;

    (void)root;
    list_each (path, paths)
        if (tree_detach(*path) < 0)
            return -1;
    return 0;
}

int overlays_unmount(const string_list *paths, int namespace, struct error *error)
{
    if (tree_work_inside(namespace, unmount_inside, paths, -1) == 0)
        return 0;
    return fail_errno(error, "cannot show the box the host's new %s", paths->items[0]);
}
