#include "util/fd.h"

#include "util/dir.h"
#include "util/strict_stat.h"

#include <errno.h>
#include <limits.h>
#include <linux/openat2.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    COPY_SLICE = 16 << 20,
};

void fd_close(int *fd)
{
    int saved = errno;

    if (*fd >= 0)
        close(*fd);
    *fd = -1;
    errno = saved;
}

struct fd_path fd_path(int fd)
{
    struct fd_path path;

    snprintf(path.text, sizeof path.text, "/proc/self/fd/%d", fd);
    return path;
}

bool fd_is_ready(int fd, short events, int ms)
{
    return TEMP_FAILURE_RETRY(poll(&(struct pollfd){fd, events, 0}, 1, ms)) > 0;
}

bool fds_have_same_file(int one, int other)
{
    struct stat a, b;

    return fstat(one, &a) == 0 && fstat(other, &b) == 0 && a.st_dev == b.st_dev &&
           a.st_ino == b.st_ino;
}

bool files_have_same_bytes(int one, int other)
{
    char a[32768], b[sizeof a];

    for (off_t at = 0;; at += sizeof a) {
        ssize_t length = pread(one, a, sizeof a, at);
        if (length < 0 || pread(other, b, sizeof b, at) != length || memcmp(a, b, length) != 0)
            return false;
        if (length < (ssize_t)sizeof a)
            return true;
    }
}

int fd_write_all(int fd, const void *bytes, size_t length)
{
    for (const char *at = bytes; length;) {
        ssize_t written = TEMP_FAILURE_RETRY(write(fd, at, length));
        if (written < 0)
            return -1;
        at += written;
        length -= written;
    }
    return 0;
}

/* copy_file_range() shares blocks where the file system can, but may refuse to cross to another. */
static int copy_range(int from, int to, off_t at, off_t end, bool (*is_cancelled)(void))
{
    while (at < end) {
        size_t most = end - at < COPY_SLICE ? (size_t)(end - at) : COPY_SLICE;
        if (is_cancelled && is_cancelled())
            return -1;
        ssize_t copied = copy_file_range(from, &at, to, &(off_t){at}, most, 0);
        if (copied <= 0 && lseek(to, at, SEEK_SET) == at)
            copied = sendfile(to, from, &at, most);
        if (copied == 0)
            errno = EBUSY; /* it has shrunk meanwhile */
        if (copied <= 0)
            return -1;
    }
    return 0;
}

int fd_copy_unless(int from, int to, off_t size, bool (*is_cancelled)(void))
{
    for (off_t at = 0; at < size;) {
        off_t data = lseek(from, at, SEEK_DATA);
        if (data < 0 || data >= size)
            return data >= size || errno == ENXIO ? ftruncate(to, size) : -1;
        at = lseek(from, data, SEEK_HOLE);
        if (at < 0 || copy_range(from, to, data, at < size ? at : size, is_cancelled) < 0)
            return -1;
    }
    return 0;
}

int fd_copy_sparse(int from, int to, off_t size)
{
    return fd_copy_unless(from, to, size, NULL);
}

int open_no_links(int dir, const char *path, int flags, mode_t mode)
{
    struct open_how how = {
        .flags = (unsigned)flags | O_CLOEXEC,
        .mode = flags & O_CREAT ? mode : 0,
        .resolve = RESOLVE_NO_SYMLINKS,
    };

    return strict_result((int)syscall(SYS_openat2, dir, path, &how, sizeof how), path);
}

int open_as_folder(int dir, const char *path)
{
    return open_no_links(dir, path, O_PATH | O_DIRECTORY, 0);
}

int open_to_read(int dir, const char *path)
{
    return open_no_links(dir, path, READ_FLAGS, 0);
}

int folder_lock(const char *path, int operation)
{
    OWNED_FD fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

    return fd < 0 || TEMP_FAILURE_RETRY(flock(fd, operation)) < 0 ? -1 : fd_take(&fd);
}

int open_in_root(int root, const char *path, int flags)
{
    struct open_how how = {.flags = (unsigned)flags | O_CLOEXEC,
                           .resolve = RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS};
    int fd, tries = 0;

    /* If a rename anywhere races with a ".." in the path, the kernel fails with EAGAIN. */
    do
        fd = (int)syscall(SYS_openat2, root, path, &how, sizeof how);
    while (fd < 0 && errno == EAGAIN && ++tries < 100);
    return fd;
}

int open_place(int dir, const char *path)
{
    return open_no_links(dir, path, O_PATH | O_NOFOLLOW, 0);
}

int fd_read_regular(int fd, struct buffer *content)
{
    struct stat status;

    if (fd < 0 || fstat(fd, &status) < 0)
        return -1;
    if (!S_ISREG(status.st_mode)) {
        errno = S_ISDIR(status.st_mode) ? EISDIR : EINVAL;
        return -1;
    }
    return buffer_read_file(content, fd, status.st_size);
}

int file_read(int dir, const char *path, struct buffer *content)
{
    OWNED_FD fd = openat(dir, path, READ_FLAGS | O_CLOEXEC);

    return strict_result(fd_read_regular(fd, content), path);
}

char *file_text(const char *path, size_t limit)
{
    BUFFER(text, limit);

    return file_read(AT_FDCWD, path, &text) < 0 ? NULL : buffer_keep(&text);
}

int file_create(int dir, const char *path, const char *text, mode_t mode)
{
    OWNED_FD fd = open_no_links(dir, path, O_WRONLY | O_CREAT | O_EXCL, mode);

    return fd < 0 ? -1 : fd_write_all(fd, text, strlen(text));
}

int file_write(int dir, const char *path, const char *text)
{
    OWNED_FD fd = openat(dir, path, O_WRONLY | O_CLOEXEC);

    return fd < 0 ? -1 : fd_write_all(fd, text, strlen(text));
}

int file_replace(int dir, const char *path, const void *bytes, size_t length)
{
    const char *temporary = arena_format("%s.new", path);
    OWNED_FD fd =
        openat(dir, temporary, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0600);

    if (fd < 0)
        return -1;
    if (fchmod(fd, 0600) == 0 && fd_write_all(fd, bytes, length) == 0 &&
        renameat(dir, temporary, dir, path) == 0)
        return 0;
    return file_abandon(dir, temporary);
}

int file_copy_owner(int dir, const char *path, const struct stat *model)
{
    const int flags = AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW;

    return geteuid() == 0 ? fchownat(dir, path, model->st_uid, model->st_gid, flags) : 0;
}

/*
 * The kernel grants a read lease only on a file that nobody has open for writing. An open during
 * the lease sends a signal, so that is made one which a process ignores by default.
 */
int file_find_writer(int fd)
{
    if (fcntl(fd, F_SETSIG, SIGURG) < 0 || fcntl(fd, F_SETLEASE, F_RDLCK) < 0)
        return errno == EAGAIN ? 1 : -1;
    fcntl(fd, F_SETLEASE, F_UNLCK);
    return 0;
}

int file_abandon(int dir, const char *path)
{
    int problem = errno;

    unlinkat(dir, path, 0);
    errno = problem;
    return -1;
}

const char *link_read(int dir, const char *path)
{
    char text[PATH_MAX];
    ssize_t length = readlinkat(dir, path, text, sizeof text);

    return length < 0 ? NULL : arena_slice(text, length);
}

/* If close_range(2) fails. A child that kept its pipe's other end would wait for ever. */
static void close_one_by_one(unsigned from, unsigned end)
{
    OWNED_DIR dir = dir_open("/proc/self/fd");

    dir_each (entry, dir) {
        unsigned long fd = strtoul(entry->d_name, NULL, 10);
        if (fd >= from && fd < end && (int)fd != dir->fd)
            close((int)fd);
    }
}

int fd_close_others(int first, const int *kept, size_t count)
{
    int problem = 0;

    for (unsigned from = first;;) {
        unsigned next = INT_MAX; /* gVisor refuses more */
        for (size_t i = 0; i < count; i++)
            if (kept[i] >= (int)from && (unsigned)kept[i] < next)
                next = kept[i];
        if (next > from && syscall(SYS_close_range, from, next - 1, 0) < 0) {
            problem = errno;
            close_one_by_one(from, next);
        }
        if (next == INT_MAX)
            break;
        from = next + 1;
    }
    errno = problem ?: errno;
    return problem ? -1 : 0;
}

void fd_close_inherited(void)
{
    OWNED_DIR dir = dir_open("/proc/self/fd");

    dir_each (entry, dir) {
        int fd = (int)strtol(entry->d_name, NULL, 10);
        if (fd > STDERR_FILENO && fcntl(fd, F_GETFD) == 0)
            close(fd);
    }
}

void fd_raise_limit(void)
{
    struct rlimit files;

    if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
        files.rlim_cur = files.rlim_max;
        setrlimit(RLIMIT_NOFILE, &files);
    }
}
