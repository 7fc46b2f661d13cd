/* Starting the command: the last walls go up in its own process, just before execve. */
#pragma once

#include "executor/notify.h"
#include "executor/pty.h"
#include "plan/spec.h"

#include <linux/filter.h>
#include <sched.h>
#include <signal.h>
#include <sys/resource.h>

struct resource_limit {
    int resource;
    rlim_t value;
};

/* Nothing here points into sbx's own arguments or environment, which init wipes. */
struct command {
    const struct spec *spec;
    char **argv, **environment;
    LIST(int) fds;                 /* what it inherits */
    LIST(int) terminal_candidates; /* the character devices among them */
    struct pty_request pty;
    LIST(struct resource_limit) limits;
    cpu_set_t *cpus; /* the only ones that it may run on, or NULL */
    size_t cpus_size;
    program_rule_list programs;
    unsigned box_program_lists; /* how many of their lists are the box's */
    struct sock_fprog filter;
    struct notify notify;
    /* The caller's, so that the command finds itself as it would without sbx. */
    sigset_t signal_mask;
    bool ignores_children;
    bool reports_usage; /* its leader does, as it reaps */
    bool bars_setid;    /* it runs as the real root */
    bool in_box;        /* where Landlock is on already */
};

/*
 * Starts it in the foreground of `terminal`, unless that is -1. Returns its pid, or -1.
 * `*exec_failed` tells a failed execve from a failure to confine.
 */
pid_t command_spawn(const struct command *command, int terminal, int channel, bool *exec_failed,
                    struct error *error);
