/* The step's own terminal, made in its own /dev/pts. */
#pragma once

#include "util/arena.h"
#include "util/channel.h"

#include <stdbool.h>
#include <sys/ioctl.h>
#include <termios.h>

struct pty_request {
    bool wanted;
    struct termios modes;
    struct winsize size;
    LIST(int) fds; /* the caller's terminal is on these, and the step's takes its place */
};

/* What the supervisor gets of it. Neither blocks. */
enum pty_end {
    PTY_MASTER, /* in packet mode */
    PTY_SLAVE,  /* an open file of its own, to watch the step's side */
    PTY_ENDS,
};

/* Makes it this session's controlling terminal and appends its ends. Returns the slave, or -1. */
int pty_open(const struct pty_request *request, struct channel_fds *ends, struct error *error);
