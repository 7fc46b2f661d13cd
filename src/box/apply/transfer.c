#include "box/apply/transfer.h"

#include "box/apply/blend.h"
#include "box/copy/access.h"
#include "box/stage/merge_base.h"
#include "util/channel.h"
#include "util/fd.h"
#include "util/folders.h"
#include "util/path.h"
#include "util/words.h"

#include <errno.h>
#include <limits.h>
#include <linux/limits.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <sys/xattr.h>
#include <unistd.h>

static int helper_channel = -1;
static pid_t helper;

/* The apply helper: it runs access_copy() on each pair of descriptors, and answers with errno. */
static void serve_access_copies(int channel)
{
    struct channel_fds fds;
    int problem;

    prctl(PR_SET_NAME, "sbx-apply", 0, 0, 0);
    fd_close_others(0, &channel, 1);
    while (channel_receive(channel, &problem, sizeof problem, &fds) > 0) {
        errno = EMFILE;
        problem = fds.count == 2 && access_copy(fds.items[0], fds.items[1]) == 0 ? 0 : errno;
        channel_close_fds(&fds);
        channel_send(channel, &problem, sizeof problem, NULL);
    }
    _exit(0);
}

int transfer_begin(struct error *error)
{
    int ends[2];

    if (channel_open(ends) < 0)
        return fail_errno(error, "cannot prepare to apply");
    OWNED_FD theirs = ends[1];
    helper_channel = ends[0];
    helper = fork();
    if (helper == 0)
        serve_access_copies(theirs);
    return helper < 0 ? fail_errno(error, "cannot prepare to apply") : 0;
}

void transfer_end(void)
{
    fd_close(&helper_channel);
    if (helper > 0)
        TEMP_FAILURE_RETRY(waitpid(helper, NULL, 0));
}

/* A folder keeps the setgid bit that it has from its parent, or from the user. */
static int set_folder_mode(int fd, const struct stat *model)
{
    struct stat status;

    if (fstat(fd, &status) < 0)
        return -1;
    return fchmod(fd, (entry_mode(model) & ~S_IFMT) | (status.st_mode & S_ISGID));
}

static int make_folder(const struct stat *model, int dir, const char *name)
{
    OWNED_FD fd =
        mkdirat(dir, name, 0700) < 0 ? -1 : open_no_links(dir, name, O_RDONLY | O_DIRECTORY, 0);

    return fd < 0 || file_copy_owner(fd, "", model) < 0 ? -1 : set_folder_mode(fd, model);
}

static int make_link(const struct entry *entry, enum side side, int dir, const char *name)
{
    BUFFER(target, PATH_MAX);
    const struct stat *model = entry_status(entry, side);

    if (entry_read(entry, side, &target) < 0 || symlinkat(buffer_string(&target), dir, name) < 0)
        return -1;
    if (file_copy_owner(dir, name, model) < 0)
        return -1;
    return utimensat(dir, name, (struct timespec[]){model->st_atim, model->st_mtim},
                     AT_SYMLINK_NOFOLLOW);
}

/* Gives a file the attributes, ACL and group of the host's file that it is to replace. */
static int inherit_access(const struct entry *entry, int file)
{
    int problem = 0;

    if (!S_ISREG(entry->host.st_mode))
        return 0;
    OWNED_FD old = entry_open(entry, SIDE_HOST, O_PATH | O_NOFOLLOW);
    if (old < 0)
        return errno == ENOENT ? 0 : -1;
    access_copy_attributes(old, file);
    if (!access_differs(old, file))
        return 0;
    const struct channel_fds fds = {{old, file}, 2};
    if (channel_send(helper_channel, &problem, sizeof problem, &fds) < 0 ||
        channel_receive(helper_channel, &problem, sizeof problem, NULL) <= 0)
        problem = EPIPE;
    errno = problem;
    return problem ? -1 : 0;
}

static int make_file(const struct entry *entry, enum side side, const struct blend *blend, int dir,
                     const char *name)
{
    const struct stat *model = blend ? &blend->status : entry_status(entry, side);
    OWNED_FD from = entry_open(entry, side, O_RDONLY);
    OWNED_FD to = from < 0 ? -1 : open_no_links(dir, name, O_WRONLY | O_CREAT | O_EXCL, 0600);

    if (to < 0 || (blend ? fd_write_all(to, blend->text.bytes, blend->text.length)
                         : fd_copy_sparse(from, to, model->st_size)) < 0)
        return -1;
    if (side == SIDE_STAGED && inherit_access(entry, to) < 0)
        return -1;
    if (file_copy_owner(to, "", model) < 0 || fchmod(to, entry_mode(model) & ~S_IFMT) < 0)
        return -1;
    if (futimens(to, (struct timespec[]){model->st_atim, model->st_mtim}) < 0)
        return -1;
    /* A network file system reports a full disk only now. */
    return close(fd_take(&to));
}

int transfer_copy(const struct entry *entry, enum side side, int dir, const char *name)
{
    const struct stat *model = entry_status(entry, side);

    if (S_ISDIR(model->st_mode))
        return make_folder(model, dir, name);
    return S_ISLNK(model->st_mode) ? make_link(entry, side, dir, name)
                                   : make_file(entry, side, NULL, dir, name);
}

static int open_parent(const struct entry *entry)
{
    return entry_open(entry->parent, SIDE_HOST, O_PATH | O_DIRECTORY);
}

/* Nothing there is always fine: no one's work is lost. */
static int check_unchanged(int dir, const struct entry *entry)
{
    struct stat now;

    if (fstatat(dir, entry->name, &now, AT_SYMLINK_NOFOLLOW) < 0)
        return errno == ENOENT ? 0 : -1;
    if (file_is_unchanged(&now, &entry->host) ||
        (S_ISDIR(now.st_mode) && S_ISDIR(entry->host.st_mode)))
        return 0;
    errno = EBUSY;
    return -1;
}

static int refuse(const struct entry *entry, const char *verb, struct error *error)
{
    if (errno == EOVERFLOW)
        return fail(error,
                    "cannot keep the ACL of %s, which names a user or group that this container "
                    "lacks (apply outside it, or remove that entry)",
                    entry->path);
    if (errno != EBUSY && errno != ENOTEMPTY)
        return fail_errno(error, "cannot %s %s", verb, entry->path);
    return fail_as(error, EBUSY, "%s changed on the host just now", entry->path);
}

static void remove_temp(int dir)
{
    if (unlinkat(dir, ENTRY_TEMP_NAME, 0) < 0 && errno == EISDIR)
        unlinkat(dir, ENTRY_TEMP_NAME, AT_REMOVEDIR);
}

int transfer_check(const struct entry *entry, struct error *error)
{
    OWNED_FD fd = entry_open(entry, SIDE_HOST, O_PATH | O_NOFOLLOW);
    struct stat now = {0};

    if (fd < 0 ? errno != ENOENT : fstat(fd, &now) < 0)
        return refuse(entry, "read", error);
    errno = EBUSY;
    return file_is_unchanged(&now, &entry->host) ? 0 : refuse(entry, "read", error);
}

/* `git fsck` fails on a stray file among the refs, so a ref is first written beside refs/. */
static const struct entry *folder_for_temp(const struct entry *entry)
{
    const struct entry *folder = entry->parent;

    if (S_ISDIR(entry->staged.st_mode))
        return folder;
    for (const struct entry *above = entry->parent; above->parent; above = above->parent)
        if (strcmp(above->name, "refs") == 0 && entry_is_in_dot_git(above))
            folder = above->parent;
    return folder;
}

static int make_temp(const struct entry *entry, const struct blend *blend, int dir)
{
    return blend ? make_file(entry, SIDE_STAGED, blend, dir, ENTRY_TEMP_NAME)
                 : transfer_copy(entry, SIDE_STAGED, dir, ENTRY_TEMP_NAME);
}

int transfer_put(const struct entry *entry, const struct blend *blend, struct error *error)
{
    if (S_ISDIR(entry->staged.st_mode) && S_ISDIR(entry->host.st_mode)) {
        OWNED_FD fd = entry_open(entry, SIDE_HOST, O_RDONLY | O_DIRECTORY);
        return fd < 0 || set_folder_mode(fd, &entry->staged) < 0 ? refuse(entry, "change", error)
                                                                 : 0;
    }
    OWNED_FD dir = open_parent(entry);
    OWNED_FD temp_folder = entry_open(folder_for_temp(entry), SIDE_HOST, O_PATH | O_DIRECTORY);
    if (dir < 0 || temp_folder < 0)
        return refuse(entry, "write", error);

    int made = make_temp(entry, blend, temp_folder);
    if (made < 0 && errno == EEXIST) {
        remove_temp(temp_folder);
        made = make_temp(entry, blend, temp_folder);
    }
    if (made == 0 && check_unchanged(dir, entry) == 0 &&
        renameat(temp_folder, ENTRY_TEMP_NAME, dir, entry->name) == 0)
        return 0;
    refuse(entry, "write", error);
    remove_temp(temp_folder);
    return -1;
}

/* A security module's label is not the step's, and cannot be removed. */
static int remove_attributes(int fd)
{
    static char names[XATTR_LIST_MAX];
    ssize_t length = flistxattr(fd, names, sizeof names);

    for (const char *name = names; length > 0 && name < names + length; name += strlen(name) + 1)
        if (!after_prefix(name, "security.") && fremovexattr(fd, name) < 0)
            return -1;
    /* Any chown drops a file's capabilities. */
    return length < 0 ? -1 : fchown(fd, (uid_t)-1, (gid_t)-1);
}

int transfer_move(const struct entry *entry)
{
    OWNED_FD file = entry_open(entry, SIDE_STAGED, O_RDONLY);
    OWNED_FD from = entry_open(entry->parent, SIDE_STAGED, O_PATH | O_DIRECTORY);
    OWNED_FD dir = open_parent(entry);
    struct stat folder;

    if (file < 0 || from < 0 || dir < 0 || fstat(dir, &folder) < 0)
        return -1;
    errno = EXDEV;
    if (folder.st_dev != entry->staged.st_dev || remove_attributes(file) < 0)
        return -1;
    if (inherit_access(entry, file) < 0 || fchmod(file, entry_mode(&entry->staged) & ~S_IFMT) < 0)
        return -1;
    return check_unchanged(dir, entry) < 0 ? -1 : renameat(from, entry->name, dir, entry->name);
}

int transfer_remove(const struct entry *entry, struct error *error)
{
    OWNED_FD dir = open_parent(entry);
    bool is_folder = S_ISDIR(entry->host.st_mode);

    if (is_folder)
        transfer_remove_temp(path_join(entry->path, ENTRY_TEMP_NAME));
    if (dir < 0 || check_unchanged(dir, entry) < 0 ||
        (unlinkat(dir, entry->name, is_folder ? AT_REMOVEDIR : 0) < 0 && errno != ENOENT))
        return refuse(entry, "delete", error);
    return 0;
}

int transfer_save(const struct entry *entry, const char *path, struct error *error)
{
    const char *parent = path_parent(path);
    OWNED_FD dir = folder_make(parent) < 0 ? -1 : open_as_folder(AT_FDCWD, parent);

    if (dir < 0 || transfer_copy(entry, SIDE_HOST, dir, path_name(path)) < 0)
        return fail_errno(error, "cannot save %s as %s", entry->path, path);
    return 0;
}

void transfer_remove_temp(const char *path)
{
    OWNED_FD dir = open_as_folder(AT_FDCWD, path_parent(path));

    if (dir >= 0)
        remove_temp(dir);
}
