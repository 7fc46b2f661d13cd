/* No step runs meanwhile, so a name stays what it was found to be. */
#include "backend/namespace/kept.h"

#include "util/fd.h"
#include "util/path.h"
#include "util/tree.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum {
    SEED_TIME = 1, /* the modification time of a seed that no step has changed */
    MOST_SEED_BYTES = 4 << 20,
};

/* It is the step's work, so it is kept. An overlay cannot rename every folder, though. */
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

static int make_folder(int folder, const char *name)
{
    struct stat status;

    if (fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW) == 0) {
        if (S_ISDIR(status.st_mode))
            return (status.st_mode & S_IRWXU) == S_IRWXU
                       ? 0
                       : fchmodat(folder, name, (status.st_mode & 07777) | S_IRWXU, 0);
        if (move_aside(folder, name) < 0)
            return -1;
    }
    return mkdirat(folder, name, 0755);
}

static int open_folder(int root, const char *path, const char *kept)
{
    if (strcmp(path, kept) == 0)
        return open_no_links(root, path[1] ? path + 1 : ".", O_PATH, 0);
    OWNED_FD above = open_folder(root, path_parent(path), kept);
    if (above < 0 || make_folder(above, path_name(path)) < 0)
        return -1;
    return open_no_links(above, path_name(path), O_PATH, 0);
}

/* `found` is NULL if nothing is there. */
static int make_link(int folder, const char *name, const struct stat *found, const char *target)
{
    char text[PATH_MAX] = "";

    if (readlinkat(folder, name, text, sizeof text - 1) > 0 && strcmp(text, target) == 0)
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
    OWNED_FD file = open_no_links(folder, name, O_WRONLY | O_CREAT | O_EXCL, 0644);
    return file < 0 || fd_write_all(file, text, strlen(text)) < 0 ? -1 : futimens(file, times);
}

int kept_make(int root, const struct mount *mount, mode_t mode)
{
    OWNED_FD folder = open_folder(root, path_parent(mount->path), mount->parent->path);
    const char *name = path_name(mount->path);
    struct stat status;

    if (folder < 0 || S_ISDIR(mode))
        return folder < 0 ? -1 : make_folder(folder, name);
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

int kept_tidy(const struct spec *spec, const struct mount *kept, int tree)
{
    struct stat status;

    if (fstat(tree, &status) < 0 ||
        ((status.st_mode & S_IRWXU) != S_IRWXU &&
         fchmodat(tree, ".", (status.st_mode & 07777) | S_IRWXU, 0) < 0))
        return -1;
    list_each (path, &spec->stale_copies) {
        const char *rest = path_under(path_parent(*path), kept->path);
        OWNED_FD folder = rest ? open_no_links(tree, rest[0] ? rest : ".", O_PATH, 0) : -1;
        if (folder >= 0)
            unlinkat(folder, path_name(*path), 0);
    }
    return 0;
}
