#include "backend/namespace/mount_points.h"

#include "backend/namespace/mount_api.h"
#include "util/digest.h"
#include "util/dir.h"
#include "util/fd.h"
#include "util/path.h"
#include "util/tree.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum {
    MOST_SEED_BYTES = 4 << 20,
};

bool is_plain_folder(const struct mount *mount)
{
    return mount->kind == MOUNT_EMPTY && mount->parent && mount->parent->kind == MOUNT_EMPTY;
}

char *tmpfs_path(const struct spec *spec, const struct mount *mount, const char *path)
{
    while (is_plain_folder(mount))
        mount = mount->parent;
    return path_join(arena_format("%td", mount - spec->mounts.items),
                     path_under(path, mount->path));
}

int make_node(int tmpfs, char *path, mode_t mode, const char *link)
{
    int made = link            ? symlinkat(link, tmpfs, path)
               : S_ISDIR(mode) ? mkdirat(tmpfs, path, mode & 07777)
                               : mknodat(tmpfs, path, S_IFREG | (mode & 0777), 0);
    char *slash = strrchr(path, '/');

    if (made == 0 || errno != ENOENT || !slash)
        return made;
    *slash = '\0';
    made = make_node(tmpfs, path, S_IFDIR | 0755, NULL);
    *slash = '/';
    return made < 0 ? -1 : make_node(tmpfs, path, mode, link);
}

int file_fill(int dir, const char *path, const char *text, size_t size)
{
    OWNED_FD file = open_no_links(dir, path, O_WRONLY, 0);

    return file < 0 ? -1 : fd_write_all(file, text, size ?: strlen(text));
}

/* Empty lines mean nothing in any format that can be masked. */
int view_pad(int file, const char *view, off_t size)
{
    const off_t missing = size - (off_t)strlen(view), most = 1 << 20;

    if (missing < 0 || missing > most || lseek(file, 0, SEEK_END) < 0)
        return -1;
    return fd_write_all(file, memset(arena_alloc(missing + 1), '\n', missing), missing);
}

int open_making(int root, const char *path, mode_t mode)
{
    int found = open_place(root, path[1] ? path + 1 : ".");

    if (found >= 0 || errno != ENOENT)
        return found;
    OWNED_FD folder = open_making(root, path_parent(path), S_IFDIR | 0755);
    if (folder < 0 ||
        (make_node(folder, arena_string(path_name(path)), mode, NULL) < 0 && errno != EEXIST))
        return -1;
    return open_place(folder, path_name(path));
}

/* It is a step's work, so it is not deleted, unless an overlay cannot rename the folder. */
static int move_aside(int folder, const char *name)
{
    for (unsigned number = 1;; number++) {
        if (renameat2(folder, name, folder, arena_format("%.200s.sbx-moved-%u", name, number),
                      RENAME_NOREPLACE) == 0)
            return 0;
        if (errno != EEXIST)
            return errno == EXDEV ? tree_remove(folder, name) : -1;
    }
}

static int open_up(int folder, const char *name, mode_t mode)
{
    return (mode & S_IRWXU) == S_IRWXU ? 0 : fchmodat(folder, name, (mode & 07777) | S_IRWXU, 0);
}

static int make_folder(int folder, const char *name)
{
    struct stat status;

    if (fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW) == 0) {
        if (S_ISDIR(status.st_mode))
            return open_up(folder, name, status.st_mode);
        if (move_aside(folder, name) < 0)
            return -1;
    }
    return mkdirat(folder, name, 0755);
}

static int open_folder(int root, const char *path, const char *top)
{
    if (strcmp(path, top) == 0)
        return open_no_links(root, path[1] ? path + 1 : ".", O_PATH, 0);
    OWNED_FD above = open_folder(root, path_parent(path), top);
    if (above < 0 || make_folder(above, path_name(path)) < 0)
        return -1;
    return open_no_links(above, path_name(path), O_PATH, 0);
}

/* `found` is NULL if nothing is there. */
static int make_link(int folder, const char *name, const struct stat *found, const char *target)
{
    if (strcmp(link_read(folder, name) ?: "", target) == 0)
        return 0;
    if (found &&
        (S_ISLNK(found->st_mode) ? unlinkat(folder, name, 0) : move_aside(folder, name)) < 0)
        return -1;
    return symlinkat(target, folder, name);
}

/* It follows the host's file until a step changes it, and is the box's own from then on. */
static int make_seed(int folder, const char *name, const struct stat *found, const char *text)
{
    const struct timespec times[] = {{SEED_TIME, 0}, {SEED_TIME, 0}};
    BUFFER(old, MOST_SEED_BYTES);

    if (found && (!S_ISREG(found->st_mode) || found->st_mtime != SEED_TIME ||
                  (file_read(folder, name, &old) == 0 && strcmp(buffer_string(&old), text) == 0)))
        return 0;
    if (found && unlinkat(folder, name, 0) < 0)
        return -1;
    return file_create(folder, name, text, 0644)
               ?: utimensat(folder, name, times, AT_SYMLINK_NOFOLLOW);
}

/* No step runs meanwhile, so a name stays what it was found to be. */
int persistent_make(int root, const struct mount *mount, mode_t mode)
{
    OWNED_FD folder = open_folder(root, path_parent(mount->path), mount->parent->path);
    const char *name = path_name(mount->path);
    struct stat status;

    if (folder < 0)
        return -1;
    if (S_ISDIR(mode))
        return make_folder(folder, name);
    const struct stat *found = fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW) ? NULL : &status;
    if (mount->kind == MOUNT_LINK)
        return make_link(folder, name, found, mount->source);
    if (mount->kind == MOUNT_SEED)
        return make_seed(folder, name, found, mount->source);
    /* A mount only covers a file, and a copy would be written into it. */
    if (found && S_ISREG(status.st_mode) && !mount->copy)
        return 0;
    if (found && (S_ISREG(status.st_mode) && !status.st_size ? unlinkat(folder, name, 0)
                                                             : move_aside(folder, name)) < 0)
        return -1;
    return mknodat(folder, name, S_IFREG | 0644, 0);
}

int persistent_reset(const struct spec *spec, const struct mount *persistent, int tree)
{
    struct stat status;

    if (fstat(tree, &status) < 0 || open_up(tree, ".", status.st_mode) < 0)
        return -1;
    list_each (path, &spec->stale_copies) {
        const char *rest = path_under(path_parent(*path), persistent->path);
        OWNED_FD folder = rest ? open_no_links(tree, rest[0] ? rest : ".", O_PATH, 0) : -1;
        if (folder >= 0)
            unlinkat(folder, path_name(*path), 0);
    }
    return 0;
}

/* With its mounts and their attributes. `inside` is a writable view of the mirror's folder. */
static int carry_over(int from, int inside, int mirror, const char *name)
{
    struct stat status;

    if (fstatat(from, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return errno == ENOENT ? 0 : -1;
    if (S_ISLNK(status.st_mode)) {
        const char *text = link_read(from, name);
        return text ? symlinkat(text, inside, name) : -1;
    }
    if (make_node(inside, arena_string(name), status.st_mode & S_IFMT, NULL) < 0)
        return -1;
    OWNED_FD tree = tree_copy(from, name, 0);
    return tree < 0 ? -1 : tree_attach(tree, mirror, name);
}

int mirror_mount(const struct spec *spec, int root, const char *folder, int tmpfs, const char *name,
                 uint64_t attributes)
{
    OWNED_DIR covered = dir_open_no_links(root, folder + 1);
    OWNED_FD inside =
        covered && mkdirat(tmpfs, name, 0755) == 0 ? open_no_links(tmpfs, name, O_PATH, 0) : -1;
    OWNED_FD mirror = inside < 0 ? -1 : tree_copy(inside, "", attributes);

    if (mirror < 0 || tree_attach(mirror, covered->fd, "") < 0)
        return -1;
    dir_each (entry, covered)
        if (!spec_find(spec, path_join(folder, entry->d_name))->copy &&
            carry_over(covered->fd, inside, mirror, entry->d_name) < 0)
            return -1;
    return 0;
}

static bool is_first_in_folder(const struct spec *spec, const struct mount *file)
{
    for (const struct mount *other = spec->mounts.items; other < file; other++)
        if (other->copy && strcmp(path_parent(other->path), path_parent(file->path)) == 0)
            return false;
    return true;
}

const char *copies_mirror_name(const struct spec *spec, const struct mount *mount)
{
    if (!mount->copy || mount->parent->kind == MOUNT_PRIVATE ||
        mount->parent->kind == MOUNT_PERSISTENT || !is_first_in_folder(spec, mount))
        return NULL;
    const char *folder = path_parent(mount->path);
    return digest_string(folder);
}

static int write_copy(const struct mount *mount, int root)
{
    const struct stat *status = &mount->copy->status;
    OWNED_FD file = open_no_links(root, mount->path + 1, O_WRONLY | O_CREAT, 0600);

    if (file < 0 || fd_write_all(file, mount->copy->content, status->st_size) < 0)
        return -1;
    if (fchmod(file, status->st_mode & 0777) < 0)
        return -1;
    return futimens(file, (struct timespec[]){status->st_atim, status->st_mtim});
}

int copies_place(const struct spec *spec, int root, int tmpfs, struct error *error)
{
    list_each (mount, &spec->mounts) {
        if (!mount->copy)
            continue;
        const char *mirror = copies_mirror_name(spec, mount);
        if ((mirror && mirror_mount(spec, root, path_parent(mount->path), tmpfs, mirror, 0) < 0) ||
            write_copy(mount, root) < 0)
            return fail_errno(error, "cannot put %s in the sandbox", mount->path);
    }
    return 0;
}
