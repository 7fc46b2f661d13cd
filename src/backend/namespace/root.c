/*
 * All that is not the host's lives in one tmpfs, the store: an entry for each such mount, named by
 * its index in the spec. Mount points are made through the store, so every mount can be read-only
 * from the moment it exists, and nothing is ever created on the host.
 */
#include "backend/namespace/root.h"

#include "backend/namespace/copies.h"
#include "backend/namespace/cover.h"
#include "backend/namespace/image.h"
#include "backend/namespace/kept.h"
#include "backend/namespace/mount_api.h"
#include "backend/namespace/overlays.h"
#include "backend/namespace/system_folders.h"
#include "backend/namespace/tripwires.h"
#include "util/fd.h"
#include "util/path.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <unistd.h>

/* The last file that sbx makes in the store. Its time and inode number tell the step's from sbx's.
 */
#define MARKER "built"

enum {
    /* A device is still writable, but its owner cannot change the host's node. */
    DEVICE = MOUNT_ATTR_NOSUID | MOUNT_ATTR_NOEXEC | MOUNT_ATTR_RDONLY,
    RESERVED_PIDS = 300,
};

struct builder {
    const struct spec *spec;
    const struct root_limits *limits;
    int store, root;
};

static bool is_in_store(const struct mount *mount)
{
    return mount->kind == MOUNT_HIDDEN || mount->kind == MOUNT_PRIVATE ||
           mount->kind == MOUNT_EMPTY;
}

/* An empty folder in an empty folder needs no mount of its own. */
static bool is_plain_folder(const struct mount *mount)
{
    return mount->kind == MOUNT_EMPTY && mount->parent && mount->parent->kind == MOUNT_EMPTY;
}

/* Where, in the store, lies `path` beneath this mount. */
static char *store_path(const struct builder *builder, const struct mount *mount, const char *path)
{
    while (is_plain_folder(mount))
        mount = mount->parent;
    return path_join(arena_format("%td", mount - builder->spec->mounts.items),
                     path_under(path, mount->path));
}

static int make_node(int store, char *path, mode_t mode, const char *link)
{
    int made = link            ? symlinkat(link, store, path)
               : S_ISDIR(mode) ? mkdirat(store, path, mode & 07777)
                               : mknodat(store, path, S_IFREG | (mode & 0777), 0);
    char *slash = strrchr(path, '/');

    if (made == 0 || errno != ENOENT || !slash)
        return made;
    *slash = '\0';
    made = make_node(store, path, S_IFDIR | 0755, NULL);
    *slash = '/';
    return made < 0 ? -1 : make_node(store, path, mode, link);
}

static bool has_children(const struct spec *spec, const struct mount *mount)
{
    return mount + 1 < spec->mounts.items + spec->mounts.count && mount[1].parent == mount;
}

static int open_stored(const struct builder *builder, const struct mount *mount)
{
    char *name = store_path(builder, mount, mount->path);
    mode_t mode = mount->mode;
    const char *text = mount->kind == MOUNT_TEXT ? mount->source : NULL;

    if (mount->kind == MOUNT_HIDDEN)
        mode = (mode & S_IFMT) | (has_children(builder->spec, mount) ? 0111 : 0);
    if (mount->view)
        mode |= 0644;
    if (mount->is_decoy) {
        mode |= S_IRUSR | S_IWUSR;
        text = tripwire_bait();
    }
    if (make_node(builder->store, name, mode, S_ISLNK(mode) ? text : NULL) < 0 ||
        (mount->is_decoy && !S_ISLNK(mode) && file_write(builder->store, name, text) < 0) ||
        ((mount->kind == MOUNT_TEXT || mount->view) && !S_ISLNK(mode) &&
         mount_write_text(mount, builder->store, name) < 0))
        return -1;
    return tree_copy(builder->store, name, mount->kind == MOUNT_PRIVATE ? 0 : READ_ONLY);
}

/* The spec's paths hold no link, so one that has appeared since is an error, and is not followed.
 */
static int open_host(const char *path, uint64_t attributes)
{
    OWNED_FD source = open_no_links(AT_FDCWD, path, O_PATH | O_NOFOLLOW, 0);

    return source < 0 ? -1 : tree_copy(source, "", attributes);
}

static int open_source(const struct builder *builder, const struct stage *stage, const char *path,
                       uint64_t attributes)
{
    return stage ? overlay_copy(builder->store, stage, path, attributes)
                 : open_host(path, attributes);
}

/* Once past the reserved pids the kernel never returns to them, which makes the count exact. */
static int limit_pids(int proc, uint64_t count)
{
    if (file_write(proc, "sys/kernel/ns_last_pid", arena_format("%d", RESERVED_PIDS)) < 0)
        return -1;
    return file_write(proc, "sys/kernel/pid_max", arena_format("%" PRIu64, RESERVED_PIDS + count));
}

static int open_proc(const struct builder *builder)
{
    OWNED_FD proc = tree_create("proc", NULL, WRITABLE | MOUNT_ATTR_NOEXEC);

    /* A namespace's uid 0 may raise its System V limits. */
    if (proc < 0 || (builder->limits->pids && limit_pids(proc, builder->limits->pids) < 0) ||
        ((builder->spec->real_root || builder->spec->is_root) &&
         tree_restrict(proc, READ_ONLY) < 0))
        return -1;
    return fd_take(&proc);
}

static int open_sys(void)
{
    int tree = tree_create("sysfs", NULL, READ_ONLY | MOUNT_ATTR_NOEXEC);

    /* The kernel refuses a new one where a container has masked parts of its own. */
    return tree < 0 && errno == EPERM ? open_host("/sys", READ_ONLY) : tree;
}

/* The layers are named through the store, so that no byte of a host's path gets into an option. */
static int open_scratch(const struct builder *builder, const struct mount *mount)
{
    const char *name = store_path(builder, mount, mount->path);
    char *lower = path_join(name, "lower"), *upper = path_join(name, "upper"),
         *work = path_join(name, "work");
    const char *options[] = {
        "lowerdir", path_join(STORE, lower), "upperdir",  path_join(STORE, upper),
        "workdir",  path_join(STORE, work),  "userxattr", NULL,
        NULL};
    OWNED_FD host = open_source(builder, mount->stage, mount->source, READ_ONLY);

    if (host < 0 || mkdirat(builder->store, name, 0700) < 0 ||
        mkdirat(builder->store, lower, 0700) < 0 ||
        mkdirat(builder->store, upper, (mount->mode & 07777) | S_IRWXU) < 0 ||
        mkdirat(builder->store, work, 0700) < 0 || tree_attach(host, builder->store, lower) < 0)
        return -1;
    int tree = tree_create("overlay", options, WRITABLE);
    return tree < 0 && mount->automatic
               ? open_source(builder, mount->stage, mount->source, READ_ONLY)
               : tree;
}

static int open_tree_for(const struct builder *builder, const struct mount *mount)
{
    static const char *const pty_options[] = {"ptmxmode", "0666", "mode", "0620", NULL};

    switch (mount->kind) {
    case MOUNT_READ:
    case MOUNT_GUARD:
    case MOUNT_SOCKET:
        return open_source(builder, mount->stage, mount->source, READ_ONLY);
    case MOUNT_SCRATCH:
        return open_scratch(builder, mount);
    case MOUNT_WRITE:
    case MOUNT_CACHE:
    case MOUNT_KEPT:
        return open_source(builder, mount->stage, mount->source, WRITABLE);
    case MOUNT_DEVICE:
        return open_host(mount->source, DEVICE);
    case MOUNT_PROC:
        return open_proc(builder);
    case MOUNT_SYS:
        return open_sys();
    case MOUNT_PTYS:
        return tree_create("devpts", pty_options, MOUNT_ATTR_NOSUID | MOUNT_ATTR_NOEXEC);
    default:
        return open_stored(builder, mount);
    }
}

static int seed(const struct builder *builder, const struct mount *mount)
{
    return file_write(builder->store, store_path(builder, mount->parent, mount->path),
                      mount->source);
}

/* Empty lines mean nothing in any format that can be masked. */
static int pad_view(int file, const char *view, off_t size)
{
    enum {
        MOST_PADDING = 1 << 20
    };
    off_t missing = size - (off_t)strlen(view);

    if (missing < 0 || missing > MOST_PADDING || lseek(file, 0, SEEK_END) < 0)
        return -1;
    return fd_write_all(file, memset(arena_alloc(missing + 1), '\n', missing), missing);
}

static int shape_stand_in(const struct builder *builder, const struct likeness *likeness)
{
    const struct mount *hidden = spec_find(builder->spec, likeness->path);
    char *name = store_path(builder, hidden, likeness->path), *link = NULL;
    const struct timespec times[] = {{likeness->modified, 0}, {likeness->modified, 0}};

    if (S_ISLNK(likeness->mode))
        link = memset(arena_alloc(PATH_MAX), '?', likeness->size % PATH_MAX);
    if (S_ISDIR(hidden->mode) &&
        (fchmodat(builder->store, store_path(builder, hidden, hidden->path), 0111, 0) < 0 ||
         make_node(builder->store, name, likeness->mode, link) < 0))
        return -1;
    if (S_ISREG(likeness->mode)) {
        OWNED_FD file = open_no_links(builder->store, name, O_WRONLY, 0);
        mode_t access = hidden->view ? 0644 : hidden->is_decoy ? S_IRUSR : 0;
        if (file < 0 || fchmod(file, (likeness->mode & S_IXUSR) | access) < 0 ||
            (hidden->view ? pad_view(file, hidden->view, likeness->size)
                          : ftruncate(file, likeness->size)) < 0)
            return -1;
    }
    return utimensat(builder->store, name, times, AT_SYMLINK_NOFOLLOW);
}

/* Makes what is missing of a path, following no link: a step has written these folders. */
static int open_making(int root, const char *path, mode_t mode)
{
    int found = open_no_links(root, path[1] ? path + 1 : ".", O_PATH | O_NOFOLLOW, 0);

    if (found >= 0 || errno != ENOENT)
        return found;
    OWNED_FD folder = open_making(root, path_parent(path), S_IFDIR | 0755);
    if (folder < 0 ||
        (make_node(folder, arena_string(path_name(path)), mode, NULL) < 0 && errno != EEXIST))
        return -1;
    return open_no_links(folder, path_name(path), O_PATH | O_NOFOLLOW, 0);
}

/* The empty folder beneath a cache is the one thing that sbx makes on the host. */
static int open_point(const struct builder *builder, const struct mount *mount, mode_t mode)
{
    enum mount_kind above = mount->parent->kind;

    if (above == MOUNT_CACHE || above == MOUNT_SCRATCH ||
        (above == MOUNT_WRITE && mount->kind == MOUNT_CACHE))
        return open_making(builder->root, mount->path, mode);
    return open_no_links(builder->root, mount->path + 1, O_PATH | O_NOFOLLOW, 0);
}

/* The spec is drawn from the host's files, and an earlier step may have deleted or replaced one. */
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
static bool is_all_in_store(const struct mount *mount)
{
    return !mount || (is_in_store(mount) && is_all_in_store(mount->parent));
}

static int place(const struct builder *builder, const struct mount *mount, struct error *error)
{
    const char *link = mount->kind == MOUNT_LINK ? mount->source : NULL;
    mode_t mode = (mount->mode & S_IFMT) | (S_ISDIR(mount->mode) ? 0755 : 0644);

    if (is_in_store(mount->parent) &&
        make_node(builder->store, store_path(builder, mount->parent, mount->path), mode, link) < 0)
        return fail_errno(error, "cannot make %s in the sandbox", mount->path);
    bool in_kept = mount->parent->kind == MOUNT_KEPT;
    if (in_kept && kept_make(builder->root, mount, mode) < 0)
        return fail_errno(error, "cannot make %s in the box", mount->path);
    if (mount->parent->kind == MOUNT_IMAGE &&
        image_make(builder->spec, builder->root, mount, mode) < 0)
        return fail_errno(error, "cannot make %s in the image", mount->path);
    if (mount->kind == MOUNT_SEED)
        return !in_kept && seed(builder, mount) < 0
                   ? fail_errno(error, "cannot write %s in the sandbox", mount->path)
                   : 0;
    if (link || mount->copy || is_plain_folder(mount))
        return 0;

    bool by_name = is_all_in_store(mount->parent);
    OWNED_FD point = by_name ? -1 : open_point(builder, mount, mode);
    if (is_gone_from_stage(mount, point))
        return 0;
    bool is_missing = !by_name && point < 0 && errno == ENOENT;
    if (is_missing && tripwire_may_need_cover(mount))
        return 0;
    if (is_missing)
        return fail(error, "cannot put anything at %s: %s has no such entry, and sbx makes none",
                    mount->path, mount->parent->path);
    OWNED_FD tree = by_name || point >= 0 ? open_tree_for(builder, mount) : -1;
    if (tree < 0 && mount->kind == MOUNT_SCRATCH)
        return fail_errno(error,
                          "cannot make %s scratch, which takes overlayfs and a folder with no "
                          "mount beneath it (name a folder further down, or use read)",
                          mount->path);
    if (tree < 0 ||
        tree_attach(tree, by_name ? builder->root : point, by_name ? mount->path + 1 : "") < 0)
        return fail_errno(error, "cannot mount %s (%s)", mount->path, mount_name(mount));
    if (system_folder_cover(builder->spec, mount, builder->root, builder->store) < 0)
        return fail_errno(error, "cannot hide root's private files in %s", mount->path);
    if (mount->kind == MOUNT_KEPT && kept_tidy(builder->spec, mount, tree) < 0)
        return fail_errno(error, "cannot open up %s in the box", mount->path);
    return 0;
}

static bool is_missing_inside(const struct builder *builder, const char *path)
{
    OWNED_FD place = open_no_links(builder->root, path + 1, O_PATH | O_NOFOLLOW, 0);

    return path[1] && place < 0 && errno == ENOENT;
}

/* After the other mounts: one made on a cover's entry could not be mended when the host saves. */
static int place_missing_decoy(const struct builder *builder, const struct mount *mount)
{
    const char *name = arena_format("cover-%td", mount - builder->spec->mounts.items);
    const char *folder = mount->path;

    while (is_missing_inside(builder, folder))
        folder = path_parent(folder);
    if (folder == mount->path)
        return 0;
    if (cover_lay(builder->spec, builder->root, folder, builder->store, name, READ_ONLY) < 0 ||
        make_node(builder->store, path_join(name, path_under(mount->path, folder)), S_IFREG, NULL) <
            0)
        return -1;
    OWNED_FD point = open_point(builder, mount, S_IFREG);
    OWNED_FD tree = point < 0 ? -1 : open_stored(builder, mount);
    return tree < 0 ? -1 : tree_attach(tree, point, "");
}

/*
 * A folder cannot be renamed or removed while it is a mount point anywhere in the namespace. So the
 * pinned ones are stacked out of sight, each the next one's mount point. Binding them where the
 * step sees them would do too, but would make every rename across them fail with EXDEV.
 */
static int pin_folders(const struct builder *builder, struct error *error)
{
    if (!builder->spec->pins.count)
        return 0;
    if (mkdirat(builder->store, "lid", 0) < 0)
        return fail_errno(error, "cannot make %s in the sandbox", SANDBOX_PINS);

    OWNED_FD top = open_no_links(builder->root, &SANDBOX_PINS[1], O_PATH, 0);
    if (top < 0)
        return fail_errno(error, "cannot open %s in the sandbox", SANDBOX_PINS);
    list_each (folder, &builder->spec->pins) {
        const struct stage *stage = spec_stage_of(builder->spec, *folder);
        OWNED_FD tree = open_source(builder, stage, arena_format("%s/.", *folder), READ_ONLY);
        if (tree < 0 && stage && (errno == ENOENT || errno == ENOTDIR || errno == ELOOP))
            continue;
        if (tree < 0 || tree_attach(tree, top, "") < 0)
            return fail_errno(error, "cannot pin the folder %s", *folder);
        fd_close(&top);
        top = fd_take(&tree);
    }
    OWNED_FD lid = tree_copy(builder->store, "lid", READ_ONLY);
    if (lid < 0 || tree_attach(lid, top, "") < 0)
        return fail_errno(error, "cannot cover the pinned folders");
    return 0;
}

/* Last, so that what sbx itself stored is not charged to the step. */
static int limit_store(int store, uint64_t bytes)
{
    struct statfs used;

    if (fstatfs(store, &used) < 0)
        return -1;
    uint64_t size = (used.f_blocks - used.f_bfree) * used.f_bsize + bytes;
    /* Empty files cost kernel memory too, about a kilobyte each. */
    uint64_t inodes = used.f_files - used.f_ffree + 16 + bytes / 1024;
    const char *options[] = {"size", arena_format("%" PRIu64, size), "nr_inodes",
                             arena_format("%" PRIu64, inodes), NULL};
    return tree_reconfigure(store, options);
}

static int write_bundles(const struct builder *builder)
{
    list_each (bundle, &builder->spec->bundles) {
        OWNED_FD file = open_no_links(builder->root, path_join(&SANDBOX_BUNDLES[1], bundle->name),
                                      O_WRONLY | O_CREAT | O_EXCL, 0444);
        /* Two variables may name the same one. */
        if (file < 0 ? errno != EEXIST : fd_write_all(file, bundle->text, strlen(bundle->text)) < 0)
            return -1;
    }
    return 0;
}

static int fill_own_folder(const struct builder *builder, int *own_folder)
{
    const struct spec *spec = builder->spec;
    const struct mount *dev = spec_find(spec, SANDBOX_OWN_FOLDER);

    if (own_folder)
        return *own_folder =
                   open_no_links(builder->store, store_path(builder, dev, SANDBOX_OWN_FOLDER),
                                 O_PATH | O_DIRECTORY, 0);
    if (!spec->summary)
        return 0;
    OWNED_FD file = open_no_links(builder->store, store_path(builder, dev, spec->summary_path),
                                  O_WRONLY | O_CREAT | O_EXCL, 0444);
    return file < 0 ? -1 : fd_write_all(file, spec->summary, strlen(spec->summary));
}

int root_build(const struct spec *spec, const struct root_limits *limits,
               struct root_hook *before_sysfs, int *private_tmpfs, int *own_folder,
               struct error *error)
{
    const struct mount *top = spec->mounts.items;

    if (top->stage)
        return fail(error, "cannot stage / (name a project's folder with --workspace)");
    /* Copied before the store is attached, or the copy would hold the store. */
    OWNED_FD root = mount_is_host(top)
                        ? open_host(top->source, top->kind == MOUNT_WRITE ? WRITABLE : READ_ONLY)
                        : -1;
    OWNED_FD store = tree_create("tmpfs", NULL, WRITABLE);
    struct builder builder = {spec, limits, store, -1};

    if (store < 0 || tree_attach(store, AT_FDCWD, STORE) < 0 || mkdirat(store, "root", 0755) < 0)
        return fail_errno(error, "cannot mount a tmpfs");
    if (spec->image && (root = image_mount(spec, store, error)) < 0)
        return -1;
    if (!spec->image && !mount_is_host(top))
        root = open_stored(&builder, top);
    if (root < 0 || tree_attach(root, store, "root") < 0)
        return fail_errno(error, "cannot mount the sandbox's root");
    builder.root = root;
    if (image_trust(spec, store, root, error) < 0 || overlays_mount(spec, store, error) < 0)
        return -1;

    for (const struct mount *mount = top + 1; mount < top + spec->mounts.count; mount++) {
        if (path_under(mount->path, "/sys") && before_sysfs->call(before_sysfs, error) < 0)
            return -1;
        if (place(&builder, mount, error) < 0 && (!mount->automatic || has_children(spec, mount)))
            return -1;
    }
    list_each (mount, &spec->mounts)
        if (tripwire_may_need_cover(mount) && place_missing_decoy(&builder, mount) < 0)
            return fail_errno(error, "cannot lay the tripwire %s (make an empty file there)",
                              mount->path);
    if (copies_place(spec, root, store, error) < 0)
        return -1;
    /* One that fails only looks changed to git. It is hidden all the same. */
    list_each (likeness, &spec->likenesses)
        shape_stand_in(&builder, likeness);
    if (pin_folders(&builder, error) < 0)
        return -1;
    if (write_bundles(&builder) < 0)
        return fail_errno(error, "cannot write certificates in the sandbox");
    if (fill_own_folder(&builder, own_folder) < 0)
        return fail_errno(error, "cannot write $SBX_POLICY in the sandbox");
    if (mknodat(store, MARKER, S_IFREG, 0) < 0)
        return fail_errno(error, "cannot write in the sandbox's tmpfs");
    if (limits->private_bytes && limit_store(store, limits->private_bytes) < 0)
        return fail_errno(error, "cannot limit the size of /tmp");

    if (fchdir(root) < 0 || syscall(SYS_pivot_root, ".", ".") < 0 || tree_detach(".") < 0)
        return fail_errno(error, "cannot switch to the sandbox's root");
    *private_tmpfs = fd_take(&store);
    return 0;
}

static private_folder_list private_folders(const struct spec *spec)
{
    const struct builder builder = {.spec = spec};
    private_folder_list folders = {0};

    list_each (mount, &spec->mounts) {
        struct private_folder folder = {.path = mount->path};
        if (mount->kind == MOUNT_PRIVATE && !path_under(mount->path, SANDBOX_OWN_FOLDER)) {
            folder.stored = store_path(&builder, mount, mount->path);
            folder.host = mount->path;
        } else if (mount->kind == MOUNT_SCRATCH) {
            folder.stored = path_join(store_path(&builder, mount, mount->path), "upper");
            folder.host = mount->source;
            folder.is_layer = true;
        } else if (mount->kind == MOUNT_IMAGE) {
            folder.stored = IMAGE_UPPER;
            folder.host = spec->image->path;
            folder.is_layer = true;
        } else if (mount->copy) {
            folder.stored = copies_cover_name(spec, mount);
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
    const struct builder builder = {.spec = spec};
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
        const char *stored = store_path(&builder, mount->parent, mount->path);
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
