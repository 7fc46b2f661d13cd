/*
 * The executor: sbx's one process inside a sandbox, whatever the back end. It obeys the frames of
 * executor/protocol.h. It starts a command, passes signals on, reaps, and reports how the command
 * ended. When its connection closes it kills all that it started, so a killed sbx leaves nothing.
 *
 * An executor runs one command. In a box, the first executor runs none: it forks another, a
 * session, for each step, and kills whatever a dead session leaves. As PID 1 it signals every
 * process in sight. Any other executor is a subreaper, and signals only its descendants.
 *
 * This folder calls only src/util and the C library. It is linked into sbx, where the namespace
 * back end's init calls it with no exec, and into a static program (executor/program.h).
 */
#pragma once

#include "executor/exec_spec.h"
#include "executor/protocol.h"

struct executor_setup {
    int socket;
    struct channel_fds *ready_fds; /* sent with FRAME_READY and then closed; or NULL */
    /* No descriptor can be sent out, so a terminal's bytes are relayed on a stream. */
    bool relays;
    bool traces;         /* see executor/tracer.h */
    int kept_fd;         /* the one other descriptor that stays open, or -1 */
    pid_t helper;        /* a child that belongs to no step, or 0 */
    pid_t keeper;        /* with no PID namespace: its parent, with which it ends. Else 0. */
    bool is_of_box_step; /* it has a keeper, and is a session all the same */
    /*
     * Applies the back end's own restrictions, or is NULL. It is called in a command's process, or
     * with `exec` NULL in the executor itself, once, for all the sessions that it forks.
     */
    int (*confine)(const struct exec_spec *exec, struct error *error);
    /* Opens the static program, for a file operation. Returns -1 and errno. */
    int (*open_program)(void);
};

/* The caller leads its session, has set no-new-privileges, and has blocked every signal. */
__attribute__((noreturn)) void executor_serve(const struct executor_setup *setup);

/* For a process that was to become an executor: sends FRAME_FAILED, and exits. */
__attribute__((noreturn)) void executor_refuse(int socket, const struct error *error);
