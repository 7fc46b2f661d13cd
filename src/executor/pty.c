#include "executor/pty.h"

#include "util/fd.h"

#include <unistd.h>

int pty_open(const struct pty_request *request, struct channel_fds *ends, struct error *error)
{
    const int how = O_RDWR | O_NOCTTY | O_CLOEXEC;
    OWNED_FD master = open("/dev/pts/ptmx", how | O_NONBLOCK);

    if (master < 0 || ioctl(master, TIOCSPTLCK, &(int){0}) < 0)
        return fail_errno(error, "cannot make a terminal for the step (see kernel.pty.max)");
    OWNED_FD slave = ioctl(master, TIOCGPTPEER, how);
    OWNED_FD watched = ioctl(master, TIOCGPTPEER, how | O_NONBLOCK);
    if (slave < 0 || watched < 0 || tcsetattr(slave, TCSANOW, &request->modes) < 0 ||
        ioctl(slave, TIOCSWINSZ, &request->size) < 0 || ioctl(slave, TIOCSCTTY, 0) < 0 ||
        ioctl(master, TIOCPKT, &(int){1}) < 0)
        return fail_errno(error, "cannot set up the step's terminal");
    list_each (fd, &request->fds)
        if (dup2(slave, *fd) < 0)
            return fail_errno(error, "cannot put the step's terminal on descriptor %d", *fd);
    ends->items[ends->count++] = fd_take(&master);
    ends->items[ends->count++] = fd_take(&watched);
    return fd_take(&slave);
}
