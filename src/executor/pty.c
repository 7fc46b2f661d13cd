#include "executor/pty.h"

#include "util/fd.h"

/* gVisor lacks TIOCGPTPEER, which is safer where a step can write in /dev/pts. */
static int open_slave(int master, int flags)
{
    int slave = ioctl(master, TIOCGPTPEER, flags);
    unsigned number;

    if (slave >= 0 || ioctl(master, TIOCGPTN, &number) < 0)
        return slave;
    return open(arena_format("/dev/pts/%u", number), flags);
}

int pty_open(const struct exec_options *options, bool is_packet, int ends[PTY_ENDS],
             struct error *error)
{
    const int how = O_RDWR | O_NOCTTY | O_CLOEXEC;
    OWNED_FD master = open("/dev/ptmx", how | O_NONBLOCK);

    if (master < 0 || ioctl(master, TIOCSPTLCK, &(int){0}) < 0)
        return fail_errno(error, "cannot make a terminal for the step (see kernel.pty.max)");
    OWNED_FD slave = open_slave(master, how);
    OWNED_FD watched = open_slave(master, how | O_NONBLOCK);
    if (slave < 0 || watched < 0)
        return fail_errno(error, "cannot open the step's terminal");
    if (tcsetattr(slave, TCSANOW, &options->modes) < 0)
        return fail_errno(error, "cannot set the modes of the step's terminal");
    if (ioctl(slave, TIOCSWINSZ, &options->size) < 0)
        return fail_errno(error, "cannot set the size of the step's terminal");
    if (is_packet && ioctl(master, TIOCPKT, &(int){1}) < 0)
        return fail_errno(error, "cannot set up the step's terminal");
    ends[PTY_MASTER] = fd_take(&master);
    ends[PTY_SLAVE] = fd_take(&watched);
    return fd_take(&slave);
}
