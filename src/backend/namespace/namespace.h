/*
 * The namespace back end. One clone(2) makes init: PID 1 of new user, mount, PID, IPC, UTS and
 * cgroup namespaces. Init builds the root and the network, gives up its capabilities, and becomes
 * the executor with no exec. The kernel kills every process of a PID namespace when its first ends.
 *
 * A back end with a kernel of its own runs that kernel inside such a sandbox, and so gets the same
 * mounts, network and limits.
 */
#pragma once

#include "backend/backend.h"

extern const struct backend namespace_backend;

/* What such a back end has init do. */
struct inner_kernel {
    int fds[2]; /* that init keeps open for it */
    /* While the host's files are in view. */
    int (*gather)(struct error *error);
    /* In the sandbox's root, with capabilities. Returns the pid of the kernel's program, or -1. */
    pid_t (*start)(const struct sandbox *sandbox, struct error *error);
};

/* As create(). `inner` may be NULL. */
int namespace_create(struct sandbox *sandbox, const struct inner_kernel *inner,
                     struct error *error);
