#include "supervisor/terminal/readers.h"

#include "util/dir.h"
#include "util/fd.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <sys/select.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    MOST_FDS = 256,      /* of one call */
    MOST_THREADS = 2048, /* past it, the answer is yes: the supervisor has limits to watch */
};

static char terminal_name[24];

/* Readers queue on a lock, which even a read of nothing tries for. */
bool readers_blocked(int slave)
{
    char none;

    return read(slave, &none, 0) < 0 && errno == EAGAIN;
}

static bool is_terminal(int thread, unsigned long fd)
{
    char name[32], target[sizeof terminal_name] = "";

    snprintf(name, sizeof name, "fd/%lu", fd);
    return readlinkat(thread, name, target, sizeof target - 1) > 0 &&
           (strcmp(target, terminal_name) == 0 || strcmp(target, "/dev/tty") == 0);
}

static size_t peek(int thread, unsigned long address, void *into, size_t size)
{
    OWNED_FD memory = openat(thread, "mem", O_RDONLY | O_CLOEXEC);
    ssize_t got = memory < 0 ? -1 : pread(memory, into, size, (off_t)address);

    return got < 0 ? 0 : (size_t)got;
}

static bool in_poll(int thread, unsigned long address, unsigned long count)
{
    struct pollfd fds[MOST_FDS];
    size_t got = peek(thread, address, fds, MIN(count, MOST_FDS) * sizeof *fds);

    for (size_t i = 0; i < got / sizeof *fds; i++)
        if (fds[i].events & (POLLIN | POLLRDNORM) && is_terminal(thread, fds[i].fd))
            return true;
    return false;
}

static bool in_select(int thread, unsigned long count, unsigned long address)
{
    fd_set fds;

    FD_ZERO(&fds);
    peek(thread, address, &fds, MOST_FDS / 8);
    for (unsigned long fd = 0; fd < count && fd < MOST_FDS; fd++)
        if (FD_ISSET(fd, &fds) && is_terminal(thread, fd))
            return true;
    return false;
}

static bool in_epoll(int thread, unsigned long epoll, unsigned long unused)
{
    BUFFER(info, 1 << 16);
    char name[32];

    (void)unused;
    snprintf(name, sizeof name, "fdinfo/%lu", epoll);
    file_read(thread, name, &info);
    for (char *at = info.data; at && (at = strstr(at, "tfd:"));) {
        unsigned long fd = strtoul(at + strlen("tfd:"), &at, 10);
        const char *events = strchr(at, ':');
        if (events && strtoul(events + 1, NULL, 16) & POLLIN && is_terminal(thread, fd))
            return true;
    }
    return false;
}

static const struct wait_call {
    long number;
    bool (*is_for_terminal)(int thread, unsigned long first, unsigned long second);
} wait_calls[] = {
#ifdef SYS_poll
    {SYS_poll, in_poll},       {SYS_select, in_select},        {SYS_epoll_wait, in_epoll},
#endif
    {SYS_ppoll, in_poll},      {SYS_restart_syscall, in_poll}, /* what a poll() is after Ctrl-Z */
    {SYS_pselect6, in_select}, {SYS_epoll_pwait, in_epoll},    {SYS_epoll_pwait2, in_epoll},
};

static bool thread_polls(int thread)
{
    BUFFER(call, 512);
    char *at;

    if (file_read(thread, "syscall", &call) < 0)
        return errno == EPERM || errno == EACCES;
    long number = strtol(buffer_string(&call), &at, 10);
    unsigned long first = strtoul(at, &at, 16), second = strtoul(at, NULL, 16);
    for (size_t i = 0; i < COUNT(wait_calls); i++)
        if (wait_calls[i].number == number)
            return wait_calls[i].is_for_terminal(thread, first, second);
    return false;
}

static bool process_polls(int proc, long pid, int *budget)
{
    char name[32];

    snprintf(name, sizeof name, "%ld/task", pid);
    OWNED_DIR threads = dir_open_no_links(proc, name);
    dir_each (entry, threads) {
        OWNED_FD thread = openat(threads->fd, entry->d_name, O_PATH | O_CLOEXEC);
        if (--*budget < 0 || (thread >= 0 && thread_polls(thread)))
            return true;
    }
    return false;
}

bool readers_polling(const struct step_view *step, int master)
{
    int budget = MOST_THREADS;
    unsigned number;
    PROCESS_LIST(processes);

    if (ioctl(master, TIOCGPTN, &number) < 0 || process_list_of_step(step, NULL, &processes) < 0)
        return true;
    snprintf(terminal_name, sizeof terminal_name, "/dev/pts/%u", number);
    list_each (process, &processes)
        if (!process->is_executor && process_polls(step->proc, process->pid, &budget))
            return true;
    return false;
}
