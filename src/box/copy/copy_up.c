/*
 * Two walks. The first copies each file up where it stands, which shows no change, and is where the
 * time goes and a disk fills. The second replaces each folder, deepest first: it makes a new folder
 * beside it, moves the entries there, and renames that over the emptied one. So a file always has a
 * name, and at most one folder is ever in two parts.
 */
#include "box/copy/copy_up.h"

#include "box/copy/access.h"
#include "util/digest.h"
#include "util/dir.h"
#include "util/fd.h"
#include "util/path.h"

#include <errno.h>
#include <search.h>
#include <stdio.h>
#include <string.h>
#include <sys/xattr.h>
#include <unistd.h>

enum {
    MOST_DEPTH = 1000,
    MOST_ROUNDS = 16, /* of emptying a folder that something keeps filling */
};

struct walk {
    bool replaces; /* true in the second walk */
    int cancel, depth;
    int top;          /* the parent of the folder that is copied up */
    const char *path; /* from there to the folder at hand */
    void **linked;    /* a search tree of struct linked */
};

/* The first name met of a file that has several. */
struct linked {
    struct stat status;
    const char *path;
};

static int refuse(int problem)
{
    errno = problem;
    return -1;
}

/* A chown that changes nothing still makes overlayfs copy the file up. */
static int copy_up(int parent, const char *name)
{
    return fchownat(parent, name, (uid_t)-1, (gid_t)-1, AT_SYMLINK_NOFOLLOW);
}

static const char *temporary_name(void)
{
    return arena_format(".sbx-rename-%s", random_digits(16));
}

static int compare_linked(const void *one, const void *other)
{
    const struct stat *a = one, *b = other;

    if (a->st_dev != b->st_dev)
        return a->st_dev < b->st_dev ? -1 : 1;
    return a->st_ino < b->st_ino ? -1 : a->st_ino > b->st_ino;
}

/* The kernel makes a file of its own for each name that it copies up. This joins them again. */
static int copy_up_linked(struct walk walk, int parent, const char *name)
{
    struct linked *file = arena_alloc(sizeof *file), **first;
    const struct stat *status = &file->status;
    struct stat now;

    file->path = path_join(walk.path, name);
    if (fstatat(parent, name, &file->status, AT_SYMLINK_NOFOLLOW) < 0 ||
        !(first = tsearch(file, walk.linked, compare_linked)))
        return -1;
    if (*first == file || fstatat(walk.top, (*first)->path, &now, AT_SYMLINK_NOFOLLOW) < 0)
        return copy_up(parent, name);
    bool is_its_copy = compare_linked(&now, status) != 0 && now.st_size == status->st_size &&
                       now.st_mode == status->st_mode &&
                       memcmp(&now.st_mtim, &status->st_mtim, sizeof now.st_mtim) == 0;
    const char *temp = temporary_name();
    if (!is_its_copy || linkat(walk.top, (*first)->path, parent, temp, 0) < 0)
        return copy_up(parent, name);
    int problem = renameat(parent, temp, parent, name) < 0 ? errno : 0;
    unlinkat(parent, temp, 0);
    return problem ? refuse(problem) : 0;
}

/* 1 if a lower layer has a part in the folder, 0 if none has, or -1. */
static int is_merged(int parent, const char *name)
{
    struct stat status;

    if (copy_up(parent, name) < 0 || fstatat(parent, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return -1;
    /* A merged folder counts one link. On btrfs all do, so ask for a rename that must fail. */
    if (status.st_nlink > 1)
        return 0;
    const char *temp = temporary_name(), *filling = path_join(temp, "x");
    if (mkdirat(parent, temp, 0700) < 0)
        return -1;
    if (mkdirat(parent, filling, 0700) == 0 && renameat(parent, name, parent, temp) == 0)
        return renameat2(parent, temp, parent, name, RENAME_NOREPLACE);
    int problem = errno;
    unlinkat(parent, filling, AT_REMOVEDIR);
    unlinkat(parent, temp, AT_REMOVEDIR);
    if (problem == ENOTEMPTY || problem == EEXIST)
        return 0;
    return problem == EXDEV ? 1 : refuse(problem);
}

/* A folder must be writable to get another parent. */
static int move_entry(int from, int to, const char *name)
{
    struct stat status;

    if (renameat2(from, name, to, name, RENAME_NOREPLACE) == 0 || errno == ENOENT)
        return 0;
    if (errno != EACCES || fstatat(from, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return -1;
    if (!S_ISDIR(status.st_mode) || fchmodat(from, name, status.st_mode | S_IWUSR, 0) < 0)
        return -1;
    int problem = renameat2(from, name, to, name, RENAME_NOREPLACE) < 0 ? errno : 0;
    int restored = fchmodat(problem ? from : to, name, status.st_mode, 0);
    return problem ? refuse(problem) : restored;
}

/* Moves all that it can. */
static int move_entries(struct dir *from, struct dir *to)
{
    int problem = 0;

    dir_rewind(from);
    dir_each (entry, from)
        if (move_entry(from->fd, to->fd, entry->d_name) < 0)
            problem = errno;
    return problem ? refuse(problem) : 0;
}

static int copy_attributes(int from, int to)
{
    /* The new folder has inherited these from its parent. */
    fremovexattr(to, "system.posix_acl_access");
    fremovexattr(to, "system.posix_acl_default");
    attributes_copy(from, to, "security.*");
    return attributes_copy(from, to, "!(security.*)");
}

static int fill_and_swap(int parent, const char *name, struct dir *old, const char *temp,
                         struct dir *new)
{
    for (int round = 0; round < MOST_ROUNDS; round++) {
        if (move_entries(old, new) < 0)
            return -1;
        if (renameat(parent, temp, parent, name) == 0)
            return 0;
        if (errno != ENOTEMPTY && errno != EEXIST)
            break;
    }
    return -1;
}

/* On success `*dir` is the new folder. */
static int replace(int parent, const char *name, struct dir **dir, const struct stat *status)
{
    const char *temp = temporary_name();

    if (mkdirat(parent, temp, 0700) < 0)
        return -1;
    OWNED_DIR new = dir_open_no_links(parent, temp);
    int result = new ? fchown(new->fd, status->st_uid, status->st_gid) : -1;
    if (result == 0)
        result = copy_attributes((*dir)->fd, new->fd);
    if (result == 0 && fill_and_swap(parent, name, *dir, temp, new) == 0) {
        dir_close(dir);
        *dir = new;
        new = NULL;
        return 0;
    }
    int problem = errno;
    bool whole = !new || move_entries(new, *dir) == 0;
    unlinkat(parent, temp, AT_REMOVEDIR);
    return refuse(whole ? problem : EIO);
}

static int walk_folder(struct walk walk, int parent, const char *name);

static int walk_entry(struct walk walk, int parent, const char *name)
{
    struct statx status;

    if (fd_is_ready(walk.cancel, POLLIN, 0))
        return refuse(ECANCELED);
    if (statx(parent, name, AT_SYMLINK_NOFOLLOW, STATX_TYPE | STATX_MODE | STATX_NLINK, &status) <
        0)
        return -1;
    if (status.stx_attributes & STATX_ATTR_MOUNT_ROOT)
        return refuse(EBUSY);
    if (S_ISDIR(status.stx_mode)) {
        int merged = is_merged(parent, name);
        return merged <= 0 ? merged : walk_folder(walk, parent, name);
    }
    /* A chown would clear these bits. The rename copies such a file up. */
    if (status.stx_mode & (S_ISUID | S_ISGID))
        return 0;
    return status.stx_nlink > 1 ? copy_up_linked(walk, parent, name) : copy_up(parent, name);
}

static int walk_entries(struct walk walk, struct dir *dir)
{
    dir_each (entry, dir)
        if ((!walk.replaces || dir_entry_type(dir, entry) == DT_DIR) &&
            walk_entry(walk, dir->fd, entry->d_name) < 0 && errno != ENOENT)
            return -1;
    return 0;
}

/* The new folder is marked opaque by an attribute, which a tmpfs takes only from Linux 6.6. */
static bool can_be_opaque(struct dir *dir)
{
    bool can = fgetxattr(dir->fd, "user.sbx", NULL, 0) >= 0 || errno != EOPNOTSUPP;

    errno = EXDEV;
    return can;
}

static int walk_folder(struct walk walk, int parent, const char *name)
{
    struct stat status;

    if (++walk.depth > MOST_DEPTH)
        return refuse(ELOOP);
    walk.path = path_join(walk.path, name);
    if (fstatat(parent, name, &status, AT_SYMLINK_NOFOLLOW) < 0 ||
        (~status.st_mode & S_IRWXU && fchmodat(parent, name, status.st_mode | S_IRWXU, 0) < 0))
        return -1;
    OWNED_DIR dir = dir_open_no_links(parent, name);
    bool done = dir && can_be_opaque(dir) && walk_entries(walk, dir) == 0 &&
                (!walk.replaces || replace(parent, name, &dir, &status) == 0);
    int problem = errno;

    if (dir) {
        futimens(dir->fd, (struct timespec[]){status.st_atim, status.st_mtim});
        fchmod(dir->fd, status.st_mode);
    } else if (S_ISDIR(status.st_mode) && fchmodat(parent, name, status.st_mode, 0) < 0) {
        return -1;
    }
    return done ? 0 : refuse(problem);
}

static void leave_to_arena(void *linked)
{
    (void)linked;
}

int copy_up_folder(int parent, const char *name, int cancel)
{
    ARENA_SCOPE;
    void *linked = NULL;
    struct walk walk = {.cancel = cancel, .top = parent, .path = ".", .linked = &linked};
    int result = walk_entry(walk, parent, name);

    walk.replaces = true;
    if (result == 0)
        result = walk_entry(walk, parent, name);
    int problem = errno;
    tdestroy(linked, leave_to_arena);

    return result < 0 ? refuse(problem) : 0;
}
