/*
 * Starts a command. Its last restrictions (Landlock, resource limits, seccomp) go on in its own
 * process just before execve, so that none of them binds the executor.
 */
#pragma once

#include "executor/executor.h"

struct command {
    const struct exec_spec *exec;
    const struct executor_setup *setup;
    struct connection *connection; /* takes FRAME_LISTENER */
    const int *sources;            /* for each of the exec spec's descriptors, what goes there */
    int terminal;                  /* whose foreground it takes, or -1 */
    bool is_service;               /* it gets a session of its own */
};

/* Returns its pid, or -1. `*failure` tells a failed execve from a failure before that. */
pid_t command_start(const struct command *command, enum executor_failure *failure,
                    struct error *error);

/*
 * Installs a seccomp filter that traps calls, and sends its listener as FRAME_LISTENER. Returns 1,
 * or 0 if the kernel has no listener to give, which the frame then says; or -1.
 */
int command_send_listener(const struct sock_fprog *filter, int socket, struct error *error);

/* After a fork in the sandbox has failed. Returns -1. */
int command_fail_to_fork(struct error *error);
