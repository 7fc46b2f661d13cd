#include "backend/gvisor/inmate_terminal.h"

#include "util/fd.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

static struct {
    int host, sizes, master, slave, ending;
    pthread_t input, output;
} relay;

static void write_all(int fd, const char *bytes, size_t length)
{
    while (length && poll(&(struct pollfd){fd, POLLOUT, 0}, 1, -1) > 0) {
        ssize_t written = write(fd, bytes, length);
        if (written < 0 && errno != EAGAIN)
            return;
        bytes += written > 0 ? written : 0;
        length -= written > 0 ? written : 0;
    }
}

static void signal_foreground(int signal)
{
    pid_t group = tcgetpgrp(relay.slave);

    if (group > 1)
        kill(-group, signal);
}

static int signal_of_key(const struct termios *modes, cc_t key)
{
    return !(modes->c_lflag & ISIG) || key == _POSIX_VDISABLE ? 0
           : key == modes->c_cc[VINTR]                        ? SIGINT
           : key == modes->c_cc[VQUIT]                        ? SIGQUIT
           : key == modes->c_cc[VSUSP]                        ? SIGTSTP
                                                              : 0;
}

/* Not every gVisor turns keys into signals, so none is given the chance. */
static void type(const char *bytes, size_t length)
{
    struct termios modes = {0};
    size_t typed = 0;

    tcgetattr(relay.slave, &modes);
    for (size_t i = 0; i < length; i++) {
        int signal = signal_of_key(&modes, (cc_t)bytes[i]);
        if (!signal)
            continue;
        write_all(relay.master, bytes + typed, i - typed);
        typed = i + 1;
        signal_foreground(signal);
    }
    write_all(relay.master, bytes + typed, length - typed);
}

static void *copy_input(void *unused)
{
    struct pollfd events[] = {{relay.host, POLLIN, 0}, {relay.sizes, POLLIN, 0}};
    struct winsize size;
    char bytes[1024];

    while (poll(events, COUNT(events), -1) > 0) {
        if (events[1].revents) {
            if (read(relay.sizes, &size, sizeof size) != sizeof size)
                break;
            ioctl(relay.slave, TIOCSWINSZ, &size);
            signal_foreground(SIGWINCH);
        }
        if (!events[0].revents)
            continue;
        ssize_t length = read(relay.host, bytes, sizeof bytes);
        if (length > 0)
            type(bytes, length);
        else if (length == 0 || errno != EAGAIN)
            break;
    }
    return unused;
}

static void *copy_output(void *unused)
{
    struct pollfd events[] = {{relay.master, POLLIN, 0}, {relay.ending, POLLIN, 0}};
    char bytes[4096];

    while (poll(events, COUNT(events), -1) > 0) {
        ssize_t length = read(relay.master, bytes, sizeof bytes);
        if (length > 0)
            write_all(relay.host, bytes, length);
        else if (events[1].revents || length == 0 || errno != EAGAIN)
            break;
    }
    return unused;
}

int inmate_terminal_open(const struct pty_request *request, int host, int sizes,
                         struct error *error)
{
    const int how = O_RDWR | O_NOCTTY | O_CLOEXEC;

    relay.host = host;
    relay.sizes = sizes;
    if ((relay.ending = eventfd(0, EFD_CLOEXEC)) < 0 ||
        (relay.master = posix_openpt(how | O_NONBLOCK)) < 0 || unlockpt(relay.master) < 0 ||
        (relay.slave = open(ptsname(relay.master) ?: "", how)) < 0 ||
        ioctl(relay.slave, TIOCSCTTY, 0) < 0 ||
        tcsetattr(relay.slave, TCSANOW, &request->modes) < 0 ||
        ioctl(relay.slave, TIOCSWINSZ, &request->size) < 0)
        return fail_errno(error, "cannot make a terminal in gVisor");
    list_each (fd, &request->fds)
        if (dup2(relay.slave, *fd) < 0)
            return fail_errno(error, "cannot put the step's terminal on descriptor %d", *fd);
    if ((errno = pthread_create(&relay.input, NULL, copy_input, NULL)) ||
        (errno = pthread_create(&relay.output, NULL, copy_output, NULL)))
        return fail_errno(error, "cannot relay the step's terminal");
    return relay.slave;
}

void inmate_terminal_drain(void)
{
    if (eventfd_write(relay.ending, 1) == 0)
        pthread_join(relay.output, NULL);
}
