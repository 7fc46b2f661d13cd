#include "box/layers/flatten.h"

#include "backend/namespace/identity.h"
#include "util/dir.h"
#include "util/fd.h"
#include "util/tree.h"

#include <errno.h>
#include <limits.h>
#include <linux/fs.h>
#include <sched.h>
#include <search.h>
#include <signal.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <sys/xattr.h>
#include <unistd.h>

#define OVERLAY_XATTR "user.overlay."

/* A folder on the way down. Only the deepest is open, so that depth costs no descriptors. */
struct level {
    string_list names; /* that are still to do */
    struct stat status;
    bool is_sealed; /* nothing beneath the pile shows here, so no whiteout is needed */
};

/* A file with several names, and a spare name of its copy. */
struct hard_link {
    ino_t inode;
    const char *name;
};

struct walk {
    enum flatten_method method;
    int from, to;
    LIST(struct level) levels;
    void *hard_links;
    int link_folder;
};

static bool is_opaque(int folder)
{
    char value;

    return fgetxattr(folder, OVERLAY_XATTR "opaque", &value, 1) == 1 && value == 'y';
}

/* Not the overlay's own, which speak of the inodes that they came from. */
static int copy_attributes(int from, int to)
{
    static char names[XATTR_LIST_MAX], value[XATTR_SIZE_MAX];
    ssize_t length = flistxattr(from, names, sizeof names);

    for (const char *name = names; name < names + (length < 0 ? 0 : length);
         name += strlen(name) + 1) {
        bool is_wanted = strncmp(name, "user.", 5) == 0
                             ? strncmp(name, OVERLAY_XATTR, strlen(OVERLAY_XATTR)) != 0
                             : strncmp(name, "system.posix", 12) == 0;
        ssize_t size = is_wanted ? fgetxattr(from, name, value, sizeof value) : -1;
        if (size >= 0 && fsetxattr(to, name, value, size, 0) < 0)
            return -1;
    }
    return 0;
}

static int copy_status(int folder, const char *name, const struct stat *status)
{
    const struct timespec times[] = {status->st_atim, status->st_mtim};

    if ((geteuid() == 0 &&
         fchownat(folder, name, status->st_uid, status->st_gid, AT_SYMLINK_NOFOLLOW) < 0) ||
        (!S_ISLNK(status->st_mode) && fchmodat(folder, name, status->st_mode & 07777, 0) < 0))
        return -1;
    return utimensat(folder, name, times, AT_SYMLINK_NOFOLLOW);
}

/* Holes stay holes: a step can make a file of terabytes that takes no room. */
static int copy_content(int from, int to, off_t size)
{
    return ioctl(to, FICLONE, from) == 0 ? 0 : fd_copy_sparse(from, to, size);
}

static int copy_node(const struct walk *walk, const char *name, const struct stat *status)
{
    if (S_ISLNK(status->st_mode)) {
        char text[PATH_MAX + 1] = "";
        return readlinkat(walk->from, name, text, PATH_MAX) < 0 ? -1
                                                                : symlinkat(text, walk->to, name);
    }
    if (!S_ISREG(status->st_mode))
        return mknodat(walk->to, name, status->st_mode & S_IFMT, 0);
    OWNED_FD from = open_no_links(walk->from, name, O_RDONLY | O_NONBLOCK, 0);
    OWNED_FD to = open_no_links(walk->to, name, O_WRONLY | O_CREAT | O_EXCL, 0600);
    if (from < 0 || to < 0 || copy_content(from, to, status->st_size) < 0)
        return -1;
    return copy_attributes(from, to);
}

static int by_inode(const void *a, const void *b)
{
    const struct hard_link *one = a, *other = b;

    return (one->inode > other->inode) - (one->inode < other->inode);
}

/* Once for all the names of a file, which stay links to one another. */
static int copy_file(struct walk *walk, const char *name, const struct stat *status)
{
    bool has_links = status->st_nlink > 1 && S_ISREG(status->st_mode);
    struct hard_link key = {.inode = status->st_ino};
    struct hard_link **found = has_links ? tfind(&key, &walk->hard_links, by_inode) : NULL;

    if (found && linkat(walk->link_folder, (*found)->name, walk->to, name, 0) == 0)
        return 0;
    if (copy_node(walk, name, status) < 0 || copy_status(walk->to, name, status) < 0)
        return -1;
    if (!has_links || found)
        return 0;
    struct hard_link *hard_link = arena_alloc(sizeof *hard_link);
    *hard_link = (struct hard_link){status->st_ino, arena_format("%ju", (uintmax_t)status->st_ino)};
    tsearch(hard_link, &walk->hard_links, by_inode);
    return linkat(walk->to, name, walk->link_folder, hard_link->name, 0);
}

static int merge_file(struct walk *walk, const char *name, const struct stat *status,
                      bool is_sealed)
{
    bool is_whiteout = S_ISCHR(status->st_mode);

    if (tree_remove(walk->to, name) < 0)
        return -1;
    if (is_whiteout && is_sealed)
        return 0;
    /* Without this mark, a folder that no other layer has would list its whiteouts. */
    if (is_whiteout && fsetxattr(walk->to, OVERLAY_XATTR "origin", "", 0, 0) < 0)
        return -1;
    if (walk->method == FLATTEN_LINK && linkat(walk->from, name, walk->to, name, 0) == 0)
        return 0;
    return copy_file(walk, name, status);
}

static int move_to(struct walk *walk, const char *from, const char *to)
{
    int next[] = {open_no_links(walk->from, from, O_RDONLY | O_DIRECTORY, 0),
                  open_no_links(walk->to, to, O_RDONLY | O_DIRECTORY, 0)};

    if (walk->from != AT_FDCWD) {
        fd_close(&walk->from);
        fd_close(&walk->to);
    }
    walk->from = next[0];
    walk->to = next[1];
    return next[0] < 0 || next[1] < 0 ? -1 : 0;
}

static int enter(struct walk *walk, const char *from, const char *to, bool is_sealed)
{
    OWNED_DIR dir = dir_open_no_links(walk->from, from);
    struct level level = {0};
    struct stat below;

    if (!dir || fstat(dir->fd, &level.status) < 0)
        return -1;
    bool exists = fstatat(walk->to, to, &below, AT_SYMLINK_NOFOLLOW) == 0;
    bool covers = is_opaque(dir->fd) || (exists && !S_ISDIR(below.st_mode));
    if ((covers && tree_remove(walk->to, to) < 0) ||
        ((covers || !exists) && mkdirat(walk->to, to, 0700) < 0) || move_to(walk, from, to) < 0 ||
        (covers && fsetxattr(walk->to, OVERLAY_XATTR "opaque", "y", 1, 0) < 0))
        return -1;
    level.is_sealed = is_sealed || is_opaque(walk->to);
    for (const struct dirent *entry; (errno = 0, entry = dir_next(dir));)
        list_push(&level.names, arena_string(entry->d_name));
    if (errno)
        return -1;
    list_push(&walk->levels, level);
    return 0;
}

static int leave(struct walk *walk)
{
    const struct level *level = &walk->levels.items[--walk->levels.count];

    if (copy_attributes(walk->from, walk->to) < 0 || copy_status(walk->to, ".", &level->status) < 0)
        return -1;
    return move_to(walk, "..", "..");
}

static int advance(struct walk *walk)
{
    struct level *level = &walk->levels.items[walk->levels.count - 1];
    struct stat status;

    if (!level->names.count)
        return leave(walk);
    const char *name = level->names.items[--level->names.count];
    if (fstatat(walk->from, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return -1;
    return S_ISDIR(status.st_mode) ? enter(walk, name, name, level->is_sealed)
                                   : merge_file(walk, name, &status, level->is_sealed);
}

static int merge_one(const struct layer_merge *merge, enum flatten_method method)
{
    const char *link_folder = arena_format("%s.spares", merge->to);
    struct walk walk = {.method = method, .from = AT_FDCWD, .to = AT_FDCWD};

    if (access(merge->from, F_OK) < 0)
        return errno == ENOENT ? 0 : -1;
    if (mkdir(link_folder, 0700) < 0 ||
        (walk.link_folder = open(link_folder, O_PATH | O_CLOEXEC)) < 0 ||
        enter(&walk, merge->from, merge->to, false) < 0)
        return -1;
    while (walk.levels.count)
        if (advance(&walk) < 0)
            return -1;
    fd_close(&walk.from);
    fd_close(&walk.to);
    fd_close(&walk.link_folder);
    return tree_remove(AT_FDCWD, link_folder);
}

/* In a user namespace it reads what a step closed, and changes no mode in a shared layer. */
static int merge_all(const layer_merge_list *merges, enum flatten_method method)
{
    const struct spec ids = {.uid = geteuid(), .gid = getegid()};
    struct error error;

    if (prctl(PR_SET_PDEATHSIG, SIGKILL, 0, 0, 0) < 0 ||
        (ids.uid != 0 && (unshare(CLONE_NEWUSER) < 0 || identity_assume(&ids, &error) < 0)))
        return -1;
    list_each (merge, merges)
        if (merge_one(merge, method) < 0)
            return -1;
    return 0;
}

int flatten_layers(const layer_merge_list *merges, enum flatten_method method, struct error *error)
{
    sighandler_t before = signal(SIGCHLD, SIG_DFL);
    int ended = 0;
    pid_t pid = fork();

    if (pid == 0)
        _exit(merge_all(merges, method) < 0 ? errno ?: EIO : 0);
    bool is_done = pid > 0 && TEMP_FAILURE_RETRY(waitpid(pid, &ended, 0)) == pid && ended == 0;
    if (ended)
        errno = WIFEXITED(ended) ? WEXITSTATUS(ended) : EINTR;
    if (!is_done)
        error_set_errno(error, "cannot copy the box's files to %s", merges->items->to);
    signal(SIGCHLD, before);
    return is_done ? 0 : -1;
}
