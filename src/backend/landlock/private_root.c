#include "backend/landlock/private_root.h"

#include "backend/landlock/ipc_objects.h"
#include "backend/landlock/private_space.h"
#include "backend/landlock/scratch.h"
#include "backend/landlock/stand_ins.h"
#include "backend/namespace/identity.h"
#include "backend/namespace/mount_points.h"
#include "plan/real_paths.h"
#include "util/digest.h"
#include "util/dir.h"
#include "util/fd.h"
#include "util/folders.h"
#include "util/path.h"
#include "util/resolve.h"
#include "util/tree.h"
#include "util/words.h"

#include <errno.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

enum {
    MOST_CLAIMS = 16,
};

static const char *beside_root(const struct spec *spec, const char *name)
{
    return path_join(path_parent(spec->private_root), name);
}

/* Of a path in a folder that is stored in the private root. */
static const char *in_root(const struct spec *spec, const char *inside)
{
    return real_path(spec, real_mount(spec, inside), inside);
}

static int caller_umask = -1;

/* From here on this process makes files in the private root, which it must be able to use. */
static void free_own_rights(void)
{
    if (caller_umask >= 0)
        return;
    caller_umask = (int)umask(0);
    umask(caller_umask & ~S_IRWXU);
}

void private_root_restore_umask(void)
{
    if (caller_umask >= 0 && caller_umask & S_IRWXU)
        umask(caller_umask);
}

/* The folder above this process's private root, locked. The lock tells that it is in use. */
static struct {
    int fd;
    struct stat status;
} base = {.fd = -1};

/* The process that saves granted files outlives a killed sbx, and reads the root a last time. */
static void remove_base(const char *path, int lock_flags)
{
    OWNED_FD marker = open_to_read(AT_FDCWD, path_join(path, BUILT_MARKER));

    if (marker >= 0 && flock(marker, LOCK_EX | lock_flags) < 0)
        return;
    ipc_objects_remove(path);
    tree_remove(AT_FDCWD, path);
}

static bool is_still_at(const char *path, const struct stat *status)
{
    struct stat now;

    return lstat(path, &now) == 0 && now.st_ino == status->st_ino && now.st_dev == status->st_dev;
}

/* Those whose sbx died along with its cleanup helper, as in a power cut. */
static void remove_stale(const char *folder)
{
    OWNED_DIR dir = dir_open(folder);
    struct stat status;

    dir_each (entry, dir) {
        const char *path = path_join(folder, entry->d_name);
        OWNED_FD other = open_no_links(dir->fd, entry->d_name, O_RDONLY | O_DIRECTORY, 0);
        if (other >= 0 && flock(other, LOCK_EX | LOCK_NB) == 0 && fstat(other, &status) == 0 &&
            is_still_at(path, &status))
            remove_base(path, LOCK_NB);
    }
}

/* It fails if the name is in use, or if another start takes the new folder for a stale one. */
static int claim(const struct spec *spec, const char *root)
{
    const char *path = path_parent(root);

    free_own_rights();
    /* Root makes nothing beneath it with its own rights: its owner could put a link in the way. */
    if (spec->uid != spec->caller && folder_make_in_spare(path_parent(path)) < 0)
        return -1;
    remove_stale(path_parent(path));
    if (mkdir(path, 0700) < 0 && (errno != ENOENT || folder_make(path) < 0))
        return -1;
    OWNED_FD folder = open_no_links(AT_FDCWD, path, O_RDONLY | O_DIRECTORY, 0);
    if (folder < 0 || flock(folder, LOCK_EX | LOCK_NB) < 0 || fstat(folder, &base.status) < 0 ||
        mkdirat(folder, path_name(root), 0700) < 0)
        return -1;
    if (spec->uid != spec->caller &&
        (fchownat(folder, path_name(root), spec->uid, spec->gid, 0) < 0 ||
         fchown(folder, spec->uid, spec->gid) < 0))
        return -1;
    base.fd = fd_take(&folder);
    return 0;
}

void private_root_claim(struct spec *spec, const char *workspace)
{
    if (!spec->private_root)
        return;
    const char *root = arena_format("%s/%.8s/%s", path_parent(path_parent(spec->private_root)),
                                    digest_string(workspace), path_name(spec->private_root));
    if (claim(spec, root) == 0)
        spec->private_root = root;
}

void private_root_remove(const struct spec *spec)
{
    /* Once it is gone, another step may take the name. */
    if (spec->private_root && is_still_at(path_parent(spec->private_root), &base.status))
        remove_base(path_parent(spec->private_root), 0);
}

void private_root_give_up(const struct spec *spec)
{
    if (base.fd >= 0)
        private_root_remove(spec);
    fd_close(&base.fd);
}

int private_root_hold(const struct spec *spec)
{
    OWNED_FD marker = open_to_read(AT_FDCWD, beside_root(spec, BUILT_MARKER));

    return marker < 0 || flock(marker, LOCK_SH) < 0 ? -1 : fd_take(&marker);
}

/* What a private folder has at the path of a mount that is stored elsewhere, or NULL. */
static const char *link_to(const struct spec *spec, const struct mount *mount)
{
    if (mount->kind == MOUNT_SCRATCH)
        return real_path(spec, mount, mount->path);
    if (mount->kind == MOUNT_LINK && mount->source[0] == '/' &&
        stand_in_is_program(spec_find(spec, mount->source)))
        return path_join(spec->private_root, mount->source + 1);
    return mount->kind == MOUNT_HIDDEN || mount->kind == MOUNT_TEXT ? NULL : mount->source;
}

/* The entry by which a cache's folder lists a mount. Other back ends share that folder. */
static int place_in_cache(const struct mount *mount)
{
    OWNED_FD cache = open_as_folder(AT_FDCWD, mount->parent->source);
    const char *rest = mount->path + strlen(mount->parent->path);
    const mode_t mode = S_ISDIR(mount->mode) ? S_IFDIR | 0755 : S_IFREG | 0644;
    OWNED_FD point = cache < 0 ? -1 : open_making(cache, rest, mode);

    return point < 0 && !mount->is_implicit ? -1 : 0;
}

/* One that lies in another is reached through that (kept_folders.h). */
static int link_kept(const struct spec *spec, const struct mount *mount)
{
    const char *path = real_path_for_step(spec, mount->path);

    for (const struct mount *above = mount->parent; above; above = above->parent)
        if (above->kind == MOUNT_PERSISTENT)
            return 0;
    return folder_make(path_parent(path)) < 0 ? -1 : symlink(mount->source, path);
}

bool private_root_makes_on_use(const struct spec *spec, const struct mount *mount)
{
    return mount->kind == MOUNT_PRIVATE && mount->parent->kind == MOUNT_EMPTY &&
           word_is_among(mount->path, "/dev/shm /run /var/tmp") &&
           !path_under(spec->start, mount->path);
}

/* A mount that lies in a private folder is a link there, so that the kernel finds it too. */
static int place(const struct spec *spec, const struct mount *mount)
{
    const bool is_start = mount->kind == MOUNT_EMPTY && strcmp(mount->path, spec->start) == 0;

    if (mount->kind == MOUNT_PERSISTENT)
        return link_kept(spec, mount);
    if (mount->kind == MOUNT_EMPTY && mount->parent && mount->parent->kind == MOUNT_PERSISTENT)
        return folder_make(in_root(spec, mount->path));
    if ((mount->kind == MOUNT_PRIVATE || is_start) && folder_make(in_root(spec, mount->path)) < 0)
        return -1;
    if (stand_in_is_program(mount) &&
        (folder_make(path_parent(path_join(spec->private_root, mount->path + 1))) < 0 ||
         !stand_in_path(spec, mount, mount->path)))
        return -1;
    if (mount->kind == MOUNT_SCRATCH &&
        (folder_make(path_parent(in_root(spec, mount->path))) < 0 || scratch_make(spec, mount) < 0))
        return -1;
    if (mount->kind == MOUNT_PRIVATE && mount->parent->kind == MOUNT_PRIVATE)
        return 0;
    if (mount->parent && mount->parent->kind == MOUNT_CACHE && mount->kind != MOUNT_LINK &&
        mount->kind != MOUNT_SEED)
        return place_in_cache(mount);
    if (!mount->parent || mount->parent->kind != MOUNT_PRIVATE || mount->copy)
        return 0;
    const char *path = real_path(spec, mount->parent, mount->path), *link = link_to(spec, mount);
    if (folder_make(path_parent(path)) < 0)
        return -1;
    if (mount->kind == MOUNT_SEED)
        return file_create(AT_FDCWD, path, mount->source, 0644);
    if (link)
        return symlink(link, path);
    return S_ISDIR(mount->mode) ? folder_make(path) : mknod(path, S_IFREG, 0);
}

static int place_copy(const struct spec *spec, const struct mount *mount)
{
    const struct stat *status = &mount->copy->status;
    const char *path = in_root(spec, mount->path);
    OWNED_FD top = open_as_folder(AT_FDCWD, "/");
    OWNED_FD folder = open_making(top, path_parent(path), S_IFDIR | 0755);

    if (folder < 0 || tree_remove(folder, path_name(path)) < 0)
        return -1;
    OWNED_FD file = open_no_links(folder, path_name(path), O_WRONLY | O_CREAT | O_EXCL, 0600);
    if (file < 0 || fd_write_all(file, mount->copy->content, status->st_size) < 0 ||
        fchmod(file, status->st_mode & ACCESSPERMS) < 0)
        return -1;
    return futimens(file, (struct timespec[]){status->st_atim, status->st_mtim});
}

int private_root_make(struct sandbox *sandbox, struct error *error)
{
    const struct spec *spec = sandbox->spec;

    for (int tries = 0; base.fd < 0 && claim(spec, spec->private_root) < 0; tries++) {
        if (spec->uid != spec->caller && (tries == MOST_CLAIMS || !folder_spare_is_own()))
            return fail_errno(error,
                              "cannot make the step's private folders in %s (remove that, or run "
                              "sbx as user %u)",
                              folder_spare(), spec->uid);
        if (tries == MOST_CLAIMS)
            return fail_errno(error,
                              "cannot make the step's private folders in %s (set XDG_STATE_HOME "
                              "to a folder of yours)",
                              folder_state());
        tree_remove(AT_FDCWD, path_parent(spec->private_root));
    }
    sandbox->handles[HANDLE_PRIVATE_TMPFS] = fd_take(&base.fd);
    AS_OWNER(spec);
    list_each (mount, &spec->mounts)
        if ((sandbox->box_lock >= 0 || !private_root_makes_on_use(spec, mount)) &&
            place(spec, mount) < 0)
            return fail_errno(error, "cannot make %s in the sandbox", mount->path);
    list_each (mount, &spec->mounts)
        if (mount->copy && place_copy(spec, mount) < 0)
            return fail_errno(error, "cannot put %s in the sandbox", mount->path);
    /* Two variables may name the same bundle of certificates. */
    list_each (file, &sandbox->files) {
        const char *path = in_root(spec, file->path);
        if (folder_make(path_parent(path)) < 0 ||
            (file_create(AT_FDCWD, path, file->text, 0444) < 0 && errno != EEXIST))
            return fail_errno(error, "cannot write %s in the sandbox", file->path);
    }
    if (mknod(beside_root(spec, BUILT_MARKER), S_IFREG | S_IRUSR, 0) < 0)
        return fail_errno(error, "cannot write in %s", folder_state());
    return stand_ins_arm(spec, sandbox->tripwires, error);
}

static int add_entry(const struct spec *spec, const char *folder, const struct mount *mount)
{
    const char *rest = path_under(mount->path, folder);
    const size_t length = strcspn(rest, "/");
    const char *path = path_join(in_root(spec, folder), arena_slice(rest, length));
    int result;

    if (rest[length] || S_ISDIR(mount->mode))
        result = mkdir(path, 0755);
    else if (mount->kind == MOUNT_LINK)
        result = symlink(mount->source, path);
    else
        result = mknod(path, S_IFREG, 0);
    return result < 0 && errno != EEXIST ? -1 : 0;
}

int private_root_add_folder(const struct spec *spec, const char *inside, bool with_entries)
{
    const struct mount *own = real_mount(spec, inside);
    AS_OWNER(spec);

    if (folder_make(in_root(spec, inside)) < 0)
        return -1;
    list_each (mount, &spec->mounts)
        if (with_entries && mount->parent == own && path_under(mount->path, inside) &&
            add_entry(spec, inside, mount) < 0)
            return -1;
    return 0;
}

/* Whether it is sbx's own, or belongs to another private folder that lies within its own. */
static bool is_not_steps(const struct spec *spec, const struct leftovers *leftovers,
                         const struct leftover *file)
{
    char path[PATH_MAX], stored[PATH_MAX];

    if (!leftover_path(file, path) || !leftover_stored_path(file, stored))
        return false;
    const struct mount *mount = real_mount(spec, path);
    if (strcmp(mount->path, file->folder->path) != 0)
        return true;
    if (mount->kind == MOUNT_SCRATCH && S_ISLNK(file->mode))
        return strcmp(link_read(leftovers->base, stored) ?: "", mount_source_of(mount, path)) == 0;
    mount = spec_find(spec, path);
    if (strcmp(mount->path, path) != 0 || file->changed > leftovers->began ||
        file->modified < file->born)
        return false;
    return mount->kind != MOUNT_SEED || file->size == strlen(mount->source);
}

struct leftovers private_root_leftovers(const struct spec *spec, int folder)
{
    struct leftovers leftovers = {.base = folder};
    private_folder_list folders = {0};
    struct statx marker;

    if (file_examine(folder, BUILT_MARKER, &marker) < 0) {
        leftovers.problem = errno;
        return leftovers;
    }
    leftovers.began = nanoseconds(marker.stx_ctime);
    list_each (mount, &spec->mounts) {
        const bool is_layer = mount->kind == MOUNT_SCRATCH;
        if ((mount->kind != MOUNT_PRIVATE && !is_layer) ||
            path_under(mount->path, SANDBOX_OWN_FOLDER))
            continue;
        const char *stored =
            path_under(in_root(spec, mount->path), path_parent(spec->private_root));
        list_push(&folders, (struct private_folder){stored, mount->path, mount->path, is_layer});
    }
    leftovers_list(&leftovers, &folders);
    list_keep(file, &leftovers.files, !is_not_steps(spec, &leftovers, *file));
    leftovers.bytes = 0;
    list_each (file, &leftovers.files)
        leftovers.bytes += (*file)->bytes;
    return leftovers;
}
