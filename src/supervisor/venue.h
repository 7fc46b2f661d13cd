/*
 * Where a step runs: in a sandbox of its own (supervisor/sandbox.h), or as a client of a box
 * (supervisor/box/client.h). The calls come in the order in which they stand here.
 */
#pragma once

#include "backend/namespace/init.h"
#include "net/dial/egress.h"
#include "supervisor/outcome.h"
#include "util/loop.h"

enum ending {
    ENDING_UNHEARD, /* the leader has failed, died or never begun */
    ENDING_WHOLE,
    ENDING_LINGERS, /* processes are left, and another process of sbx looks after them */
};

struct venue {
    /* It may be NULL, as may ready(). */
    int (*open)(struct venue *self, struct error *error);
    /* Hands over the command and its descriptors. If it succeeds, close() will be called. */
    int (*start)(struct venue *self, struct error *error);
    /* While the leader gets ready. The command starts only if it succeeds. */
    int (*prepare)(struct venue *self, struct error *error);
    /* Hands the network the channel of a step that asks (supervisor/asking.h). Returns -1 and
     * errno. */
    int (*add_approver)(struct venue *self, int channel);
    /* With what REPORT_READY carried, less the terminal. */
    int (*ready)(struct venue *self, struct channel_fds *fds, struct error *error);
    /* For when the leader does not obey. */
    void (*kill)(struct venue *self);
    /* In a box: the command has ended, and the loop is about to go to another process. */
    void (*detach)(struct venue *self);
    void (*close)(struct venue *self, enum ending ending);

    /* Whoever runs the loop fills these in before open(). */
    struct init_job *job;
    struct loop *loop;
    struct outcome *outcome;
    /* Kills the step. `key` is for the outcome's `stopped`. Also called once the loop is done. */
    void (*stop)(void *runner, const char *key, const char *text);
    void *runner;

    int channel;                /* to the leader, from start() */
    pid_t leader;               /* as the sandbox numbers it */
    struct channel_fds handles; /* by enum init_handle, from ready() */
    struct egress *egress;      /* NULL in a box, whose host has it */
    const char *stop_text;      /* if it has set the outcome's `stopped` itself */
    const struct box *box;      /* or NULL */
    const struct spec
        *box_spec; /* of a checked box, with its mounts (broker/writes/shared_spec.h) */
    program_rule_list box_programs; /* of the same */
};
