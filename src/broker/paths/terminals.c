/*
 * The step's terminals, in the host's /dev/pts: those that it has made, and its controlling one.
 *
 * The kernel gives a closed terminal's number to the next that anyone makes. So a terminal is known
 * by an O_PATH descriptor, which does not keep it open, and through which no later one opens.
 */
#include "broker/paths/paths.h"
#include "util/fd.h"
#include "util/process_list.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/sysmacros.h>

enum {
    PTY_MAJOR = 136,
    MOST_ANCESTORS = 64,
};

/* The device number of a process's controlling terminal, or 0. */
static dev_t terminal_of(const struct listener *listener, pid_t process, pid_t *parent)
{
    char text[512];
    unsigned device = 0;

    proc_read(listener->handles[HANDLE_PROC], arena_format("%d", process), "stat", text,
              sizeof text);
    /* The step chooses its name, which ends at the last bracket. */
    /* NOLINTNEXTLINE(cert-err34-c): the kernel wrote these numbers. */
    if (sscanf(strrchr(text, ')') ?: "", ") %*c %d %*d %*d %u", parent, &device) != 2)
        *parent = 0;
    return device;
}

/* A process that has left the step's session may still name the step's terminal. */
static bool controls_ancestor(const struct listener *listener, pid_t process, dev_t device)
{
    for (int left = MOST_ANCESTORS; left && process > 1; left--) {
        pid_t parent;
        if (terminal_of(listener, process, &parent) == device)
            return process == listener->first_process || listener_has_process(listener, process);
        process = process == listener->first_process ? 0 : parent;
    }
    return false;
}

bool terminal_is_own(const struct lookup *lookup, int terminal)
{
    const struct buffer *made = &lookup->translator->terminals;
    struct stat status, own;

    if (fstat(terminal, &status) < 0 || !status.st_nlink)
        return false;
    array_each (fd, (const int *)(const void *)made->data, made->length / sizeof(int))
        if (fstat(*fd, &own) == 0 && own.st_nlink && own.st_rdev == status.st_rdev)
            return fstat(terminal, &status) == 0 && status.st_nlink;
    return controls_ancestor(lookup->translator->listener, lookup->thread, status.st_rdev);
}

static int open_place_of(unsigned number)
{
    return open(arena_format("/dev/pts/%u", number), O_PATH | O_CLOEXEC);
}

int terminal_open_controlling(const struct call *call, int flags)
{
    pid_t parent;
    const dev_t device = terminal_of(call->listener, call->thread, &parent);
    OWNED_FD place = major(device) == PTY_MAJOR ? open_place_of(minor(device)) : -1;

    if (place >= 0 && terminal_of(call->listener, call->thread, &parent) == device)
        return open(fd_path(place).text, flags);
    errno = ENXIO;
    return -1;
}

static void forget_closed(struct buffer *made)
{
    int *fds = (void *)made->data;
    size_t kept = 0;
    struct stat status;

    array_each (fd, fds, made->length / sizeof *fds)
        if (fstat(*fd, &status) == 0 && status.st_nlink)
            fds[kept++] = *fd;
        else
            fd_close(fd);
    made->length = kept * sizeof *fds;
}

int terminal_make(struct translator *translator, int flags)
{
    struct buffer *made = &translator->terminals;
    unsigned number;

    forget_closed(made);
    errno = ENOSPC;
    if (made->length / sizeof(int) >= MOST_KEPT_DESCRIPTORS)
        return -1;
    /* The node in /dev/pts is usually closed to all. */
    OWNED_FD master = open("/dev/ptmx", flags);
    if (master < 0 || ioctl(master, TIOCGPTN, &number) < 0)
        return -1;
    const int place = open_place_of(number);
    if (place < 0)
        return -1;
    buffer_add(made, &place, sizeof place);
    return fd_take(&master);
}

void terminals_close(struct translator *translator)
{
    struct buffer *made = &translator->terminals;

    array_each (fd, (int *)(void *)made->data, made->length / sizeof(int))
        fd_close(fd);
    buffer_free(made);
}
