#include "backend/namespace/root.h"

#include "backend/namespace/mount_api.h"
#include "backend/namespace/mount_points.h"
#include "backend/namespace/overlays.h"
#include "backend/namespace/system_folders.h"
#include "util/account.h"
#include "util/digest.h"
#include "util/fd.h"
#include "util/folders.h"
#include "util/path.h"

#include <errno.h>
#include <grp.h>
#include <inttypes.h>
#include <limits.h>
#include <string.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <unistd.h>

/* The last file that sbx makes in the tmpfs. What has a later time or inode is the step's. */
#define MARKER "built"

enum {
    /* A device is still writable, but its owner cannot change the host's node. */
    DEVICE = MOUNT_ATTR_NOSUID | MOUNT_ATTR_NOEXEC | MOUNT_ATTR_RDONLY,
    RESERVED_PIDS = 300,
};

string_list root_pins(const struct spec *spec)
{
    const char *previous = NULL;
    string_list pins = {0};

    list_each (mount, &spec->mounts) {
        if (!mount->parent || mount->parent->kind != MOUNT_WRITE)
            continue;
        for (const char *folder = path_parent(mount->path);
             strcmp(folder, mount->parent->path) != 0 &&
             !(previous && path_under(previous, folder));
             folder = path_parent(folder))
            list_push(&pins, mount_source_of(mount->parent, folder));
        previous = mount->path;
    }
    return pins;
}

void root_look_up_account(struct root_layout *layout)
{
    const struct spec *spec = layout->spec;
    struct account user = {.name = "sbx"};

    if (spec->account)
        return;
    if (spec->is_root || spec->uid == 0) {
        layout->image_user = "root:x:0:0::/root:/bin/sh\n";
        layout->image_group = "root:x:0:\n";
        return;
    }
    account_find(spec->uid, &user);
    layout->image_user =
        arena_format("%s:x:%u:%u::%s:/bin/sh\n", user.name, spec->uid, spec->gid, folder_home());
    const struct group *group = getgrgid(spec->gid);
    layout->image_group = arena_format("%s:x:%u:\n", group ? group->gr_name : "sbx", spec->gid);
}

struct root_layout root_prepare(const struct sandbox *sandbox)
{
    const struct spec *spec = sandbox->spec;
    struct root_layout layout = {sandbox, spec, .pins = root_pins(spec), .own_folder = -1};

    if (spec->image)
        root_look_up_account(&layout);
    system_folders_open(&layout);
    if (spec->image_id && spec->uid != spec->caller)
        image_open_idmapped(&layout);
    return layout;
}

void root_release(struct root_layout *layout)
{
    list_each (folder, &layout->idmapped)
        fd_close(&folder->fd);
}

/* Whether it is a decoy in a read-only folder of the host's, which may have no such name. */
static bool may_need_mirror(const struct mount *mount)
{
    return mount->is_decoy && !mount->parent->stage &&
           (mount->parent->kind == MOUNT_READ || mount->parent->kind == MOUNT_GUARD);
}

static bool is_in_tmpfs(const struct mount *mount)
{
    return mount->kind == MOUNT_HIDDEN || mount->kind == MOUNT_PRIVATE ||
           mount->kind == MOUNT_EMPTY;
}

static int open_in_tmpfs(const struct root_layout *layout, const struct mount *mount)
{
    char *name = tmpfs_path(layout->spec, mount, mount->path);
    mode_t mode = mount->mode;
    const char *text = mount->kind == MOUNT_TEXT ? mount->source : NULL;

    if (mount->kind == MOUNT_HIDDEN)
        mode = (mode & S_IFMT) | (mount_has_children(layout->spec, mount) ? 0111 : 0);
    if (mount->view)
        mode |= 0644;
    if (mount->is_decoy) {
        text = arena_format("token=%s\n", random_digits(40));
        mode |= S_IRUSR | S_IWUSR | (layout->spec->separate_users ? S_IRGRP | S_IROTH : 0);
    }
    if (make_node(layout->tmpfs, name, mode, S_ISLNK(mode) ? text : NULL) < 0)
        return -1;
    text = mount->view ?: text;
    if (text && !S_ISLNK(mode) && file_fill(layout->tmpfs, name, text, mount->size) < 0)
        return -1;
    return tree_copy(layout->tmpfs, name, mount->kind == MOUNT_PRIVATE ? 0 : READ_ONLY);
}

/* The spec's paths hold no link, so one that has appeared since is an error. */
static int open_host(const char *path, uint64_t attributes)
{
    OWNED_FD source = open_place(AT_FDCWD, path);

    return source < 0 ? -1 : tree_copy(source, "", attributes);
}

static int open_source(const struct root_layout *layout, const struct stage *stage,
                       const char *path, uint64_t attributes)
{
    return stage ? overlay_copy(layout->tmpfs, stage, path, attributes)
                 : open_host(path, attributes);
}

/* Once past the reserved pids the kernel never returns to them, which makes the count exact. */
static int limit_pids(int proc, uint64_t count)
{
    if (file_write(proc, "sys/kernel/ns_last_pid", arena_format("%d", RESERVED_PIDS)) < 0)
        return -1;
    return file_write(proc, "sys/kernel/pid_max", arena_format("%" PRIu64, RESERVED_PIDS + count));
}

static int open_proc(const struct root_layout *layout)
{
    const struct sandbox_limits *limits = &layout->sandbox->limits;
    OWNED_FD proc = tree_create("proc", NULL, WRITABLE | MOUNT_ATTR_NOEXEC);

    if (proc < 0 || (limits->caps_pids && limit_pids(proc, limits->processes) < 0))
        return -1;
    /* A namespace's uid 0 may raise its System V limits. */
    if ((layout->spec->real_root || layout->spec->is_root) && tree_restrict(proc, READ_ONLY) < 0)
        return -1;
    return fd_take(&proc);
}

static int open_sys(void)
{
    int tree = tree_create("sysfs", NULL, READ_ONLY | MOUNT_ATTR_NOEXEC);

    /* The kernel refuses a new one where a container has masked parts of its own. */
    return tree < 0 && errno == EPERM ? open_host("/sys", READ_ONLY) : tree;
}

/* The layers are named through the tmpfs, so that no byte of a host's path gets into an option. */
static int open_scratch(const struct root_layout *layout, const struct mount *mount)
{
    const char *name = tmpfs_path(layout->spec, mount, mount->path);
    char *lower = path_join(name, "lower"), *upper = path_join(name, "upper"),
         *work = path_join(name, "work");
    const char *options[] = {
        "lowerdir", path_join(TMPFS_PATH, lower), "upperdir",  path_join(TMPFS_PATH, upper),
        "workdir",  path_join(TMPFS_PATH, work),  "userxattr", NULL,
        NULL};
    OWNED_FD host = open_source(layout, mount->stage, mount->source, READ_ONLY);

    if (host < 0 || mkdirat(layout->tmpfs, name, 0700) < 0)
        return -1;
    if (mkdirat(layout->tmpfs, lower, 0700) < 0 || mkdirat(layout->tmpfs, work, 0700) < 0)
        return -1;
    if (mkdirat(layout->tmpfs, upper, (mount->mode & 07777) | S_IRWXU) < 0)
        return -1;
    if (tree_attach(host, layout->tmpfs, lower) < 0)
        return -1;
    int tree = tree_create("overlay", options, WRITABLE);
    return tree < 0 && mount->is_implicit
               ? open_source(layout, mount->stage, mount->source, READ_ONLY)
               : tree;
}

static int open_tree_for(const struct root_layout *layout, const struct mount *mount)
{
    static const char *const pty_options[] = {"ptmxmode", "0666", "mode", "0620", NULL};

    switch (mount->kind) {
    case MOUNT_READ:
    case MOUNT_GUARD:
    case MOUNT_SOCKET:
        return open_source(layout, mount->stage, mount->source, READ_ONLY);
    case MOUNT_SCRATCH:
        return open_scratch(layout, mount);
    case MOUNT_WRITE:
    case MOUNT_CACHE:
    case MOUNT_PERSISTENT:
        return open_source(layout, mount->stage, mount->source, WRITABLE);
    case MOUNT_DEVICE:
        return open_host(mount->source, DEVICE);
    case MOUNT_PROC:
        return open_proc(layout);
    case MOUNT_SYS:
        return open_sys();
    case MOUNT_PTYS:
        return tree_create("devpts", pty_options, MOUNT_ATTR_NOSUID | MOUNT_ATTR_NOEXEC);
    default:
        return open_in_tmpfs(layout, mount);
    }
}

static int shape_stand_in(const struct root_layout *layout, const struct index_stat *recorded)
{
    const struct mount *hidden = spec_find(layout->spec, recorded->path);
    char *name = tmpfs_path(layout->spec, hidden, recorded->path), *link = NULL;
    const struct timespec times[] = {{recorded->modified, 0}, {recorded->modified, 0}};

    if (S_ISLNK(recorded->mode))
        link = memset(arena_alloc(PATH_MAX), '?', recorded->size % PATH_MAX);
    if (S_ISDIR(hidden->mode) &&
        (fchmodat(layout->tmpfs, tmpfs_path(layout->spec, hidden, hidden->path), 0111, 0) < 0 ||
         make_node(layout->tmpfs, name, recorded->mode, link) < 0))
        return -1;
    if (S_ISREG(recorded->mode)) {
        OWNED_FD file = open_no_links(layout->tmpfs, name, O_WRONLY, 0);
        mode_t access = hidden->view ? 0644 : hidden->is_decoy ? S_IRUSR : 0;
        if (file < 0 || fchmod(file, (recorded->mode & S_IXUSR) | access) < 0 ||
            (hidden->view ? view_pad(file, hidden->view, recorded->size)
                          : ftruncate(file, recorded->size)) < 0)
            return -1;
    }
    return utimensat(layout->tmpfs, name, times, AT_SYMLINK_NOFOLLOW);
}

/* The empty folder beneath a cache is the one thing that sbx makes on the host. */
static int open_point(const struct root_layout *layout, const struct mount *mount, mode_t mode)
{
    enum mount_kind above = mount->parent->kind;

    if (above == MOUNT_CACHE || above == MOUNT_SCRATCH ||
        (above == MOUNT_WRITE && mount->kind == MOUNT_CACHE))
        return open_making(layout->root, mount->path, mode);
    return open_place(layout->root, mount->path + 1);
}

/* The spec knows the host's files, and an earlier step may have deleted or replaced one. */
static bool is_gone_from_stage(const struct mount *mount, int point)
{
    const struct mount *above = mount->parent;
    struct stat status;

    while (above && !mount_is_host(above))
        above = above->parent;
    if (!above || !above->stage ||
        (mount->kind != MOUNT_HIDDEN && mount->kind != MOUNT_TEXT && mount->stage != above->stage))
        return false;
    if (point < 0)
        return (errno == ENOENT || errno == ENOTDIR || errno == ELOOP) &&
               (mount->kind == MOUNT_GUARD || !mount->stage ||
                strcmp(mount->path, mount->source) == 0);
    return !mount->stage && fstat(point, &status) == 0 &&
           S_ISDIR(status.st_mode) != S_ISDIR(mount->mode);
}

/* Then only sbx has made the way to its mount point, which so holds no link. */
static bool is_all_in_tmpfs(const struct mount *mount)
{
    return !mount || (is_in_tmpfs(mount) && is_all_in_tmpfs(mount->parent));
}

/* A link of the host's yields to what the image has there, unless $HOME leads through it. */
static bool yields_to_image(const struct root_layout *layout, const struct mount *mount)
{
    if (mount->kind != MOUNT_LINK ||
        (!layout->spec->account && path_under(layout->spec->home, mount->path)))
        return false;
    OWNED_FD own = open_in_root(layout->root, mount->path, O_PATH | O_NOFOLLOW);
    return own >= 0;
}

static int place(const struct root_layout *layout, const struct mount *mount, struct error *error)
{
    const char *link = mount->kind == MOUNT_LINK ? mount->source : NULL;
    mode_t mode = (mount->mode & S_IFMT) | (S_ISDIR(mount->mode) ? 0755 : 0644);

    if (is_in_tmpfs(mount->parent) &&
        make_node(layout->tmpfs, tmpfs_path(layout->spec, mount->parent, mount->path), mode, link) <
            0)
        return fail_errno(error, "cannot make %s in the sandbox", mount->path);
    bool is_persistent = mount->parent->kind == MOUNT_PERSISTENT;
    if (is_persistent && persistent_make(layout->root, mount, mode) < 0)
        return fail_errno(error, "cannot make %s in the box", mount->path);
    if (mount->parent->kind == MOUNT_IMAGE && !yields_to_image(layout, mount) &&
        persistent_make(layout->root, mount, mode) < 0)
        return fail_errno(error, "cannot make %s in the image", mount->path);
    if (mount->kind == MOUNT_SEED && is_in_tmpfs(mount->parent) &&
        file_write(layout->tmpfs, tmpfs_path(layout->spec, mount->parent, mount->path),
                   mount->source) < 0)
        return fail_errno(error, "cannot write %s in the sandbox", mount->path);
    if (link || mount->kind == MOUNT_SEED || mount->copy || is_plain_folder(mount))
        return 0;

    bool by_name = is_all_in_tmpfs(mount->parent);
    OWNED_FD point = by_name ? -1 : open_point(layout, mount, mode);
    if (is_gone_from_stage(mount, point))
        return 0;
    bool is_missing = !by_name && point < 0 && errno == ENOENT;
    if (is_missing && may_need_mirror(mount))
        return 0;
    if (is_missing)
        return fail(error, "cannot put anything at %s: %s has no such entry, and sbx makes none",
                    mount->path, mount->parent->path);
    OWNED_FD tree = by_name || point >= 0 ? open_tree_for(layout, mount) : -1;
    if (tree < 0 && mount->kind == MOUNT_SCRATCH)
        return fail_errno(error,
                          "cannot make %s scratch, which takes overlayfs and a folder with no "
                          "mount beneath it (name a folder further down, or use read)",
                          mount->path);
    if (tree < 0 ||
        tree_attach(tree, by_name ? layout->root : point, by_name ? mount->path + 1 : "") < 0)
        return fail_errno(error, "cannot mount %s (%s)", mount->path, mount_name(mount));
    if (system_folder_cover(layout, mount) < 0)
        return fail_errno(error, "cannot hide root's private files in %s", mount->path);
    if (mount->kind == MOUNT_PERSISTENT && persistent_reset(layout->spec, mount, tree) < 0)
        return fail_errno(error, "cannot open up %s in the box", mount->path);
    return 0;
}

static bool is_missing_inside(const struct root_layout *layout, const char *path)
{
    OWNED_FD place = open_place(layout->root, path + 1);

    return path[1] && place < 0 && errno == ENOENT;
}

/* After the other mounts: one on a mirror's entry could not be remounted when the host saves. */
static int place_missing_decoy(const struct root_layout *layout, const struct mount *mount)
{
    const char *name = arena_format("mirror-%td", mount - layout->spec->mounts.items);
    const char *folder = mount->path;

    while (is_missing_inside(layout, folder))
        folder = path_parent(folder);
    if (folder == mount->path)
        return 0;
    if (mirror_mount(layout->spec, layout->root, folder, layout->tmpfs, name, READ_ONLY) < 0 ||
        make_node(layout->tmpfs, path_join(name, path_under(mount->path, folder)), S_IFREG, NULL) <
            0)
        return -1;
    OWNED_FD point = open_point(layout, mount, S_IFREG);
    OWNED_FD tree = point < 0 ? -1 : open_in_tmpfs(layout, mount);
    return tree < 0 ? -1 : tree_attach(tree, point, "");
}

/*
 * A folder cannot be renamed or removed while it is a mount point anywhere in the namespace. So the
 * pinned ones are stacked out of sight, each the next one's mount point. Binding them where the
 * step sees them would do too, but would make every rename across them fail with EXDEV.
 */
static int pin_folders(const struct root_layout *layout, struct error *error)
{
    if (!layout->pins.count)
        return 0;
    if (mkdirat(layout->tmpfs, "lid", 0) < 0)
        return fail_errno(error, "cannot make %s in the sandbox", SANDBOX_PINS);

    OWNED_FD top = open_no_links(layout->root, &SANDBOX_PINS[1], O_PATH, 0);
    if (top < 0)
        return fail_errno(error, "cannot open %s in the sandbox", SANDBOX_PINS);
    list_each (folder, &layout->pins) {
        const struct stage *stage = spec_stage_of(layout->spec, *folder);
        OWNED_FD tree = open_source(layout, stage, arena_format("%s/.", *folder), READ_ONLY);
        if (tree < 0 && stage && (errno == ENOENT || errno == ENOTDIR || errno == ELOOP))
            continue;
        if (tree < 0 || tree_attach(tree, top, "") < 0)
            return fail_errno(error, "cannot pin the folder %s", *folder);
        fd_close(&top);
        top = fd_take(&tree);
    }
    OWNED_FD lid = tree_copy(layout->tmpfs, "lid", READ_ONLY);
    if (lid < 0 || tree_attach(lid, top, "") < 0)
        return fail_errno(error, "cannot cover the pinned folders");
    return 0;
}

/* Last, so that what sbx itself stored is not charged to the step. */
static int limit_tmpfs(int tmpfs, uint64_t bytes)
{
    struct statfs used;

    if (fstatfs(tmpfs, &used) < 0)
        return -1;
    uint64_t size = (used.f_blocks - used.f_bfree) * used.f_bsize + bytes;
    /* Empty files cost kernel memory too, about a kilobyte each. */
    uint64_t inodes = used.f_files - used.f_ffree + 16 + bytes / 1024;
    const char *options[] = {"size", arena_format("%" PRIu64, size), "nr_inodes",
                             arena_format("%" PRIu64, inodes), NULL};
    return tree_reconfigure(tmpfs, options);
}

static int place_all(const struct root_layout *layout, int (*before_sysfs)(struct error *),
                     struct error *error)
{
    const struct spec *spec = layout->spec;

    list_each (mount, &spec->mounts) {
        if (path_under(mount->path, "/sys") && before_sysfs(error) < 0)
            return -1;
        if (mount->parent && place(layout, mount, error) < 0 &&
            (!mount->is_implicit || mount_has_children(spec, mount)))
            return -1;
    }
    list_each (mount, &spec->mounts)
        if (may_need_mirror(mount) && place_missing_decoy(layout, mount) < 0)
            return fail_errno(error, "cannot lay the tripwire %s (make an empty file there)",
                              mount->path);
    if (copies_place(spec, layout->root, layout->tmpfs, error) < 0)
        return -1;
    /* One that fails only looks changed to git. It is hidden all the same. */
    list_each (recorded, &spec->index_stats)
        shape_stand_in(layout, recorded);
    list_each (file, &layout->sandbox->files) {
        const char *name = tmpfs_path(spec, spec_find(spec, file->path), file->path);
        /* Two variables may name the same bundle of certificates. */
        if (file_create(layout->tmpfs, name, file->text, 0444) < 0 && errno != EEXIST)
            return fail_errno(error, "cannot write %s in the sandbox", file->path);
    }
    return pin_folders(layout, error);
}

int root_build(struct root_layout *layout, int (*before_sysfs)(struct error *), struct error *error)
{
    const uint64_t private_bytes = layout->sandbox->limits.private_bytes;
    const struct spec *spec = layout->spec;
    const struct mount *top = spec->mounts.items;

    if (top->stage)
        return fail(error, "cannot stage / (name a project's folder with --workspace)");
    /* Copied before the tmpfs is attached, or the copy would hold the tmpfs. */
    OWNED_FD root = mount_is_host(top)
                        ? open_host(top->source, top->kind == MOUNT_WRITE ? WRITABLE : READ_ONLY)
                        : -1;
    const int tmpfs = layout->tmpfs = tree_create("tmpfs", NULL, WRITABLE);

    if (tmpfs < 0 || tree_attach(tmpfs, AT_FDCWD, TMPFS_PATH) < 0 ||
        mkdirat(tmpfs, "root", 0755) < 0)
        return fail_errno(error, "cannot mount a tmpfs");
    if (spec->image && (root = image_mount(layout, error)) < 0)
        return -1;
    if (!spec->image && !mount_is_host(top))
        root = open_in_tmpfs(layout, top);
    if (root < 0 || tree_attach(root, tmpfs, "root") < 0)
        return fail_errno(error, "cannot mount the sandbox's root");
    layout->root = root;
    if (image_add_authority(spec, tmpfs, root, error) < 0 || overlays_mount(spec, tmpfs, error) < 0)
        return -1;
    if (place_all(layout, before_sysfs, error) < 0)
        return -1;
    root_release(layout);
    if (layout->sandbox->box_lock >= 0) {
        const char *path =
            tmpfs_path(spec, spec_find(spec, SANDBOX_OWN_FOLDER), SANDBOX_OWN_FOLDER);
        if ((layout->own_folder = open_as_folder(tmpfs, path)) < 0)
            return fail_errno(error, "cannot write $SBX_POLICY in the sandbox");
    }
    if (mknodat(tmpfs, MARKER, S_IFREG, 0) < 0)
        return fail_errno(error, "cannot write in the sandbox's tmpfs");
    if (private_bytes && limit_tmpfs(tmpfs, private_bytes) < 0)
        return fail_errno(error, "cannot limit the size of /tmp");

    if (tree_make_root(root) < 0)
        return fail_errno(error, "cannot switch to the sandbox's root");
    return 0;
}

static private_folder_list private_folders(const struct spec *spec)
{
    private_folder_list folders = {0};

    list_each (mount, &spec->mounts) {
        struct private_folder folder = {.path = mount->path};
        if (mount->kind == MOUNT_PRIVATE && !path_under(mount->path, SANDBOX_OWN_FOLDER)) {
            folder.stored = tmpfs_path(spec, mount, mount->path);
            folder.host = mount->path;
        } else if (mount->kind == MOUNT_SCRATCH) {
            folder.stored = path_join(tmpfs_path(spec, mount, mount->path), "upper");
            folder.host = mount->source;
            folder.is_layer = true;
        } else if (mount->kind == MOUNT_IMAGE) {
            folder.stored = IMAGE_UPPER;
            folder.host = spec->image->path;
            folder.is_layer = true;
        } else if (mount->copy) {
            folder.stored = copies_mirror_name(spec, mount);
            folder.host = folder.path = path_parent(mount->path);
        }
        if (folder.stored)
            list_push(&folders, folder);
    }
    return folders;
}

/*
 * Spares most steps the walk. tmpfs numbers its inodes in order, so one more shows whether the step
 * made any. If not, it can only have written to the files that sbx put there.
 */
static bool is_as_built(const struct spec *spec, const struct leftovers *leftovers)
{
    struct statx status;

    if (spec->image || mknodat(leftovers->base, "ended", S_IFREG, 0) < 0)
        return false;
    if (file_examine(leftovers->base, "ended", &status) < 0 ||
        status.stx_ino != leftovers->first_inode + 1)
        return false;
    list_each (mount, &spec->mounts) {
        if (mount->copy)
            return false;
        if (mount->kind != MOUNT_SEED || mount->parent->kind != MOUNT_PRIVATE)
            continue;
        const char *stored = tmpfs_path(spec, mount->parent, mount->path);
        if (file_examine(leftovers->base, stored, &status) < 0 ||
            nanoseconds(status.stx_ctime) > leftovers->began ||
            nanoseconds(status.stx_mtime) != nanoseconds(status.stx_ctime))
            return false;
    }
    return true;
}

struct leftovers root_leftovers(const struct spec *spec, int private_tmpfs)
{
    struct leftovers leftovers = {.base = private_tmpfs};
    struct statx marker;

    if (file_examine(private_tmpfs, MARKER, &marker) < 0) {
        leftovers.problem = errno;
        return leftovers;
    }
    leftovers.began = nanoseconds(marker.stx_ctime);
    leftovers.first_inode = marker.stx_ino;
    if (is_as_built(spec, &leftovers))
        return leftovers;
    const private_folder_list folders = private_folders(spec);
    leftovers_list(&leftovers, &folders);
    return leftovers;
}
