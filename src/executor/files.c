#include "executor/files.h"

#include "util/arena.h"
#include "util/fd.h"
#include "util/path.h"

#include <errno.h>
#include <ftw.h>
#include <linux/limits.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/xattr.h>
#include <unistd.h>

#define ACL "system.posix_acl_access"

static char *volatile draft; /* the file that is to replace another */

static struct {
    size_t prefix_length;
    long most_depth;
    int problem;
} listing;

/* Returns how many bytes it copied, or -1. */
static int64_t copy(int from, int to, uint64_t most)
{
    static char chunk[1 << 16];
    uint64_t done = 0;
    ssize_t got = 0;

    while (done < most && (got = read(from, chunk, MIN(sizeof chunk, most - done))) > 0) {
        if (fd_write_all(to, chunk, got) < 0)
            return -1;
        done += got;
    }
    return got < 0 ? -1 : (int64_t)done;
}

static int read_file(const char *path, char **arguments)
{
    OWNED_FD file = open(path, O_RDONLY | O_CLOEXEC);
    const off_t offset = strtoll(arguments[0], NULL, 10);
    struct stat status;

    if (file < 0 || fstat(file, &status) < 0)
        return -1;
    /* Past the largest offset that the file system has, there is nothing to read. */
    const bool is_past_end = offset && lseek(file, offset, SEEK_SET) < 0;
    if (is_past_end && errno != EINVAL)
        return -1;
    dprintf(STDOUT_FILENO, "%jd\n", (intmax_t)status.st_size);
    return is_past_end || copy(file, STDOUT_FILENO, strtoull(arguments[1], NULL, 10)) >= 0 ? 0 : -1;
}

static int make_folders_above(const char *path)
{
    char *folder = arena_string(path);
    struct stat status;

    for (char *slash = folder; (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        if (stat(folder, &status) < 0 && mkdir(folder, 0777) < 0 && errno != EEXIST)
            return -1;
    }
    return 0;
}

static int write_in_place(const char *path, int flags)
{
    if (make_folders_above(path) < 0)
        return -1;
    int file = open(path, O_WRONLY | O_CREAT | O_CLOEXEC | flags, 0666);
    /* A network's file system may report a failed write only at the close. */
    return file < 0 || copy(STDIN_FILENO, file, UINT64_MAX) < 0 ? -1 : close(file);
}

static int append_file(const char *path, char **arguments)
{
    (void)arguments;
    return write_in_place(path, O_APPEND);
}

/* The old file stays open, as sbx looks there for a group that has no number in the sandbox. */
static int copy_permissions(const char *old_path, int new)
{
    static char acl[XATTR_SIZE_MAX];
    OWNED_FD old = open(old_path, O_RDONLY | O_CLOEXEC);
    const ssize_t acl_size = getxattr(old_path, ACL, acl, sizeof acl);
    struct stat wanted, now;

    (void)old;
    if (stat(old_path, &wanted) < 0 || fstat(new, &now) < 0)
        return -1;
    if (wanted.st_gid != now.st_gid && fchown(new, (uid_t)-1, wanted.st_gid) < 0 && errno != EPERM)
        return -1;
    if (acl_size > 0)
        return fsetxattr(new, ACL, acl, acl_size, 0);
    /* It may have inherited one from its folder. */
    fremovexattr(new, ACL);
    return fchmod(new, wanted.st_mode & 07777);
}

static void remove_draft(void)
{
    if (draft)
        unlink(draft);
}

static void on_termination(int signal)
{
    (void)signal;
    remove_draft();
    _exit(EXIT_NO);
}

static int write_file(const char *path, char **arguments)
{
    const char *old = access(path, W_OK) == 0 ? realpath(path, NULL) : NULL;
    char *name = old ? path_join(path_parent(old), ".sbx-XXXXXX") : NULL;

    signal(SIGTERM, on_termination);
    int new = old ? mkostemp(name, O_CLOEXEC) : -1;
    /* There is nothing to lose, or the folder takes no new name. */
    if (new < 0)
        return write_in_place(path, O_TRUNC);
    draft = name;
    if (copy_permissions(old, new) < 0)
        return -1;
    const int64_t length = copy(STDIN_FILENO, new, UINT64_MAX);
    if (length < 0 || close(new) < 0)
        return -1;
    errno = ECANCELED;
    return length == strtoll(arguments[0], NULL, 10) ? rename(name, old) : -1;
}

static int print_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    const char *name = path + place->base;
    const bool is_entered = place->level < listing.most_depth && strcmp(name, ".git") != 0 &&
                            strcmp(name, "node_modules") != 0;
    char type = 'o';

    if (kind == FTW_NS || (kind == FTW_DNR && is_entered))
        listing.problem = EACCES;
    if (kind == FTW_NS || place->level == 0)
        return FTW_CONTINUE;
    if (S_ISREG(status->st_mode))
        type = 'f';
    if (S_ISDIR(status->st_mode))
        type = 'd';
    if (S_ISLNK(status->st_mode))
        type = 'l';
    printf("%d %c %jd %s%c", place->level, type, (intmax_t)status->st_size,
           path + listing.prefix_length, '\0');
    return kind == FTW_D && !is_entered ? FTW_SKIP_SUBTREE : FTW_CONTINUE;
}

static int list_files(const char *path, char **arguments)
{
    /* With the dot, a link to a folder is followed. */
    const char *folder = arena_format("%s/.", path);

    listing.prefix_length = strlen(folder) + 1;
    listing.most_depth = strtol(arguments[0], NULL, 10);
    if (nftw(folder, print_entry, 64, FTW_PHYS | FTW_ACTIONRETVAL) < 0 || fflush(stdout) != 0)
        return -1;
    errno = listing.problem;
    return listing.problem ? -1 : 0;
}

static const struct operation {
    const char *name;
    int arguments; /* after the path */
    int (*run)(const char *path, char **arguments);
} operations[] = {
    {"read_file", 2, read_file},
    {"write_file", 1, write_file},
    {"append_file", 0, append_file},
    {"list_files", 1, list_files},
};

static const char *expand(const char *path)
{
    if (path[0] == '~' && (!path[1] || path[1] == '/'))
        return arena_format("%s%s", getenv("HOME") ?: "", path + 1);
    return path[0] ? path : ".";
}

static int run(const struct operation *operation, const char *path, char **arguments)
{
    struct stat status;

    /* A FIFO or a device would keep it waiting. */
    if (operation->run != list_files && stat(path, &status) == 0 && !S_ISREG(status.st_mode)) {
        fprintf(stderr, "%s is not a regular file\n", path);
        return EXIT_NO;
    }
    /* A write past the limit on a file's size then fails, and the draft can be removed. */
    signal(SIGXFSZ, SIG_IGN);
    if (operation->run(path, arguments) == 0)
        return 0;
    fprintf(stderr, "%s: %s\n", path, strerror(errno));
    remove_draft();
    return EXIT_NO;
}

int files_main(int argc, char **argv)
{
    for (const struct operation *each = operations; each < operations + COUNT(operations); each++)
        if (argc == 2 + each->arguments && strcmp(argv[0], each->name) == 0)
            return run(each, expand(argv[1]), argv + 2);
    fputs("sbx: no such file operation\n", stderr);
    return EXIT_ERROR;
}
