#include "broker/thread.h"

#include "backend/namespace/identity.h"
#include "util/fd.h"
#include "util/process_list.h"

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

struct proc_path thread_path(pid_t thread, const char *name)
{
    struct proc_path path;

    snprintf(path.text, sizeof path.text, "/proc/%d/%s", thread, name);
    return path;
}

struct proc_path thread_fd_path(pid_t thread, int fd)
{
    char name[16];

    snprintf(name, sizeof name, "fd/%d", fd);
    return thread_path(thread, fd == AT_FDCWD ? "cwd" : name);
}

int thread_read(pid_t thread, uint64_t address, void *bytes, size_t size)
{
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): an address in another process */
    struct iovec ours = {bytes, size}, theirs = {(void *)(address), size};
    READING_STEP;
    ssize_t got = process_vm_readv(thread, &ours, 1, &theirs, 1, 0);

    if (got >= 0 && (size_t)got != size)
        errno = EFAULT;
    return got == (ssize_t)size ? 0 : -1;
}

int thread_write(pid_t thread, uint64_t address, const void *bytes, size_t size)
{
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): an address in another process */
    struct iovec ours = {(void *)bytes, size}, theirs = {(void *)(address), size};
    READING_STEP;
    ssize_t put = process_vm_writev(thread, &ours, 1, &theirs, 1, 0);

    if (put >= 0 && (size_t)put != size)
        errno = EFAULT;
    return put == (ssize_t)size ? 0 : -1;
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

void thread_read_descriptor_info(pid_t thread, int fd, char *text, size_t size)
{
    char name[16];
    READING_STEP;

    snprintf(name, sizeof name, "%d", fd);
    proc_read(AT_FDCWD, thread_path(thread, "fdinfo").text, name, text, size);
}

int thread_read_status(pid_t thread, char status[THREAD_STATUS_SIZE])
{
    ssize_t length =
        latest.thread == thread ? pread(latest.status, status, THREAD_STATUS_SIZE - 1, 0) : -1;

    if (length < 0) {
        fd_close(&latest.status);
        latest.thread = thread;
        latest.status = open(thread_path(thread, "status").text, O_RDONLY | O_CLOEXEC);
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

/* The kernel gives a signal for the whole process to its first thread, unless that blocks it. */
bool thread_has_signal(pid_t thread)
{
    char status[THREAD_STATUS_SIZE];

    if (thread_read_status(thread, status) < 0)
        return false;
    uint64_t pending = thread_status_field(status, "\nSigPnd:", 16);
    if (thread_status_field(status, "\nTgid:", 10) == (uint64_t)thread)
        pending |= thread_status_field(status, "\nShdPnd:", 16);
    return pending & ~thread_status_field(status, "\nSigBlk:", 16);
}

/* A process that is not dumpable has its list of descriptors closed to its own user. */
static int take_descriptor(pid_t thread, int fd)
{
    char status[THREAD_STATUS_SIZE];

    if (thread_read_status(thread, status) < 0)
        return -1;
    pid_t group = (pid_t)thread_status_field(status, "\nTgid:", 10);
    OWNED_FD process = (int)syscall(SYS_pidfd_open, group, 0);
    return process < 0 ? -1 : (int)syscall(SYS_pidfd_getfd, process, fd, 0);
}

int thread_open_descriptor(pid_t thread, int fd)
{
    READING_STEP;
    int file = open(thread_fd_path(thread, fd).text, O_PATH | O_CLOEXEC);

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
    READING_STEP;

    return lstat(thread_fd_path(thread, fd).text, &link) == 0 &&
           !(link.st_mode & (S_IRUSR | S_IWUSR));
}

/* The kernel gives out the lowest free number, so the highest is nearly always free. */
bool thread_is_out_of_descriptors(pid_t thread)
{
    struct rlimit limit;
    struct stat link;
    READING_STEP;

    if (prlimit(thread, RLIMIT_NOFILE, NULL, &limit) < 0)
        return false;
    for (rlim_t end = limit.rlim_cur; end > 0; end--)
        if (lstat(thread_fd_path(thread, (int)(end - 1)).text, &link) < 0)
            return false;
    return true;
}
