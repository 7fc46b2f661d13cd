/* The command as it crosses from init to the inmate. Nothing of the host's files is in it. */
#pragma once

#include "executor/command.h"
#include "util/pack.h"

struct warrant_fd {
    int number;   /* that the command finds it at */
    off_t offset; /* of a file, which gVisor would start at 0; else -1 */
};

struct warrant {
    struct command command;
    struct spec spec; /* `start`, `uid` and `gid` */
    mode_t umask;
    sigset_t ignored;
    LIST(struct warrant_fd) fds; /* in the order in which they are sent */
};

/* Returns a descriptor, or -1 and errno. */
int warrant_seal(const struct warrant *warrant);
int warrant_open(int fd, struct warrant *warrant);
