#include "broker/writes/thread.h"

#include "util/fd.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

enum {
    SMALLEST_PAGE = 4096,
};

/* The status file of the thread that called last. Once that thread has ended, reading fails. */
static struct {
    pid_t thread;
    int status;
} latest = {0, -1};

int thread_read(pid_t thread, uint64_t address, void *bytes, size_t size)
{
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): an address in another process */
    struct iovec ours = {bytes, size}, theirs = {(void *)(address), size};
    ssize_t got = process_vm_readv(thread, &ours, 1, &theirs, 1, 0);

    if (got >= 0 && (size_t)got != size)
        errno = EFAULT;
    return got == (ssize_t)size ? 0 : -1;
}

int thread_read_path(pid_t thread, uint64_t address, char path[PATH_MAX])
{
    /* A page at a time, since the one after the path's end may be missing. */
    for (size_t have = 0, size; have < PATH_MAX; have += size) {
        size = SMALLEST_PAGE - (address + have) % SMALLEST_PAGE;
        size = size < PATH_MAX - have ? size : PATH_MAX - have;
        if (thread_read(thread, address + have, path + have, size) < 0)
            return -1;
        if (memchr(path + have, '\0', size))
            return 0;
    }
    errno = ENAMETOOLONG;
    return -1;
}

int thread_read_status(pid_t thread, char status[THREAD_STATUS_SIZE])
{
    ssize_t length =
        latest.thread == thread ? pread(latest.status, status, THREAD_STATUS_SIZE - 1, 0) : -1;

    if (length < 0) {
        char path[32];
        snprintf(path, sizeof path, "/proc/%d/status", thread);
        fd_close(&latest.status);
        latest.thread = thread;
        latest.status = open(path, O_RDONLY | O_CLOEXEC);
        length = latest.status < 0 ? -1 : pread(latest.status, status, THREAD_STATUS_SIZE - 1, 0);
    }
    if (length < 0)
        return -1;
    status[length] = '\0';
    return 0;
}

uint64_t thread_status_field(const char *status, const char *label, int base)
{
    const char *line = strstr(status, label);

    if (!line)
        return 0;
    const char *end = strchrnul(line + 1, '\n');
    const char *tab = memrchr(line, '\t', (size_t)(end - line));
    return tab ? strtoull(tab, NULL, base) : 0;
}

int thread_umask(pid_t thread, mode_t *mask)
{
    char status[THREAD_STATUS_SIZE];

    if (thread_read_status(thread, status) < 0)
        return -1;
    *mask = (mode_t)thread_status_field(status, "\nUmask:", 8);
    return 0;
}

/* A process that is not dumpable has its list of descriptors closed to its own user. */
static int take_descriptor(pid_t thread, int fd)
{
    char status[THREAD_STATUS_SIZE];

    if (thread_read_status(thread, status) < 0)
        return -1;
    pid_t leader = (pid_t)thread_status_field(status, "\nTgid:", 10);
    OWNED_FD process = (int)syscall(SYS_pidfd_open, leader, 0);
    return process < 0 ? -1 : (int)syscall(SYS_pidfd_getfd, process, fd, 0);
}

int thread_open_descriptor(pid_t thread, int fd)
{
    char path[64];

    if (fd == AT_FDCWD)
        snprintf(path, sizeof path, "/proc/%d/cwd", thread);
    else
        snprintf(path, sizeof path, "/proc/%d/fd/%d", thread, fd);
    int file = open(path, O_PATH | O_CLOEXEC);
    if (file < 0 && errno == EACCES && fd != AT_FDCWD)
        return take_descriptor(thread, fd);
    if (file < 0 && errno == ENOENT)
        errno = EBADF;
    return file;
}

/* The mode of a descriptor's link in /proc shows what it is open for. */
bool thread_descriptor_is_bare_path(pid_t thread, int fd)
{
    struct stat link;
    char path[64];

    snprintf(path, sizeof path, "/proc/%d/fd/%d", thread, fd);
    return lstat(path, &link) == 0 && !(link.st_mode & (S_IRUSR | S_IWUSR));
}

/* The kernel gives out the lowest free number, so the highest is nearly always free. */
bool thread_is_out_of_descriptors(pid_t thread)
{
    struct rlimit limit;
    struct stat link;
    char path[64];

    if (prlimit(thread, RLIMIT_NOFILE, NULL, &limit) < 0)
        return false;
    for (rlim_t end = limit.rlim_cur; end > 0; end--) {
        snprintf(path, sizeof path, "/proc/%d/fd/%d", thread, (int)(end - 1));
        if (lstat(path, &link) < 0)
            return false;
    }
    return true;
}
