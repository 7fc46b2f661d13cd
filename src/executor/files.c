#include "executor/files.h"

#include "util/buffer.h"
#include "util/dir.h"
#include "util/fd.h"
#include "util/path.h"

#include <errno.h>
#include <linux/limits.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#define ACL "system.posix_acl_access"

enum {
    MOST_CONTENT = 64 << 20,
};

static char *volatile draft; /* the file that is to replace another */

static int read_file(const char *path, char **arguments)
{
    static char chunk[1 << 16];
    OWNED_FD file = open(path, O_RDONLY | O_CLOEXEC);
    const off_t offset = strtoll(arguments[0], NULL, 10);
    uint64_t left = strtoull(arguments[1], NULL, 10);
    struct stat status;
    ssize_t got = 0;

    if (file < 0 || fstat(file, &status) < 0)
        return -1;
    dprintf(STDOUT_FILENO, "%jd\n", (intmax_t)status.st_size);
    /* Past the largest offset that the file system has, there is nothing to read. */
    if (offset && lseek(file, offset, SEEK_SET) < 0)
        return errno == EINVAL ? 0 : -1;
    for (; left && (got = read(file, chunk, MIN(sizeof chunk, left))) > 0; left -= got)
        if (fd_write_all(STDOUT_FILENO, chunk, got) < 0)
            return -1;
    return got < 0 ? -1 : 0;
}

static int make_folders_above(const char *path)
{
    char *folder = arena_string(path);
    struct stat status;

    for (char *slash = folder; (slash = strchr(slash + 1, '/')) && slash[1]; *slash = '/') {
        *slash = '\0';
        if (stat(folder, &status) < 0 && mkdir(folder, 0777) < 0 && errno != EEXIST)
            return -1;
    }
    return 0;
}

/* Closes `file`, since a network's file system may report a failed write only then. */
static int fill(int file, const struct buffer *content)
{
    return file < 0 || fd_write_all(file, content->data, content->length) < 0 ? -1 : close(file);
}

static int write_in_place(const char *path, int flags, const struct buffer *content)
{
    if (make_folders_above(path) < 0)
        return -1;
    return fill(open(path, O_WRONLY | O_CREAT | O_CLOEXEC | flags, 0666), content);
}

static int append_file(const char *path, char **arguments)
{
    BUFFER(content, MOST_CONTENT);

    (void)arguments;
    return buffer_read(&content, STDIN_FILENO) < 0 ? -1 : write_in_place(path, O_APPEND, &content);
}

/* The old file stays open, as sbx looks there for a group that has no number in the sandbox. */
static int copy_permissions(const char *old_path, int new)
{
    static char acl[XATTR_SIZE_MAX];
    OWNED_FD old = open(old_path, O_RDONLY | O_CLOEXEC);
    const ssize_t acl_size = getxattr(old_path, ACL, acl, sizeof acl);
    struct stat wanted, now;

    (void)old;
    /* gVisor does not tell whether a file has an ACL. */
    if (acl_size < 0 && errno != ENODATA)
        return -1;
    if (stat(old_path, &wanted) < 0 || fstat(new, &now) < 0)
        return -1;
    if (wanted.st_gid != now.st_gid && fchown(new, (uid_t)-1, wanted.st_gid) < 0)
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
    BUFFER(content, MOST_CONTENT);

    if (buffer_read(&content, STDIN_FILENO) < 0)
        return -1;
    errno = ECANCELED;
    if (content.length != strtoull(arguments[0], NULL, 10))
        return -1;
    signal(SIGTERM, on_termination);
    const int new = old ? mkostemp(name, O_CLOEXEC) : -1;
    if (old && new < 0 && (errno == ENOSPC || errno == EDQUOT))
        return -1;
    if (new >= 0) {
        draft = name;
        const bool is_alike = copy_permissions(old, new) == 0;
        if (fill(new, &content) < 0)
            return -1;
        if (is_alike && rename(name, old) == 0)
            return 0;
        remove_draft();
    }
    /*
     * There is nothing to lose, or the folder takes no new name. Or the draft has shown that the
     * content fits, but lacks the file's permissions, or cannot replace a mount point.
     */
    signal(SIGTERM, SIG_IGN);
    return write_in_place(path, O_TRUNC, &content);
}

/* Goes on past what it cannot read, and returns the errno value of that, or 0. */
static int list_folder(int parent, const char *name, const char *prefix, long depth, long most)
{
    OWNED_DIR dir = dir_open_at(parent, name);
    int problem = 0;

    if (!dir)
        return errno;
    for (const struct dirent *entry; errno = 0, (entry = dir_next(dir));) {
        ARENA_SCOPE;
        const char *each = entry->d_name;
        /* Not by stat, which gVisor refuses for a FIFO or a socket. */
        const int type = dir_entry_type(dir, entry);
        const char *letter = type == DT_REG   ? "f"
                             : type == DT_DIR ? "d"
                             : type == DT_LNK ? "l"
                                              : "o";
        struct stat status = {0};

        if (type == DT_REG && fstatat(dir->fd, each, &status, AT_SYMLINK_NOFOLLOW) < 0) {
            problem = errno;
            continue;
        }
        printf("%ld %s %jd %s%s%c", depth, letter, (intmax_t)status.st_size, prefix, each, '\0');
        if (type == DT_DIR && depth < most && strcmp(each, ".git") != 0 &&
            strcmp(each, "node_modules") != 0)
            problem =
                list_folder(dir->fd, each, arena_format("%s%s/", prefix, each), depth + 1, most)
                    ?: problem;
    }
    return problem ?: errno;
}

static int list_files(const char *path, char **arguments)
{
    /* With the dot, a link to a folder is followed. */
    const int problem =
        list_folder(AT_FDCWD, arena_format("%s/.", path), "", 1, strtol(arguments[0], NULL, 10));

    if (fflush(stdout) != 0)
        return -1;
    errno = problem;
    return problem ? -1 : 0;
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
    if (argc == 1 && strcmp(argv[0], "true") == 0)
        return 0;
    array_each (each, operations, COUNT(operations))
        if (argc == 2 + each->arguments && strcmp(argv[0], each->name) == 0)
            return run(each, expand(argv[1]), argv + 2);
    fputs("sbx: no such file operation\n", stderr);
    return EXIT_ERROR;
}
