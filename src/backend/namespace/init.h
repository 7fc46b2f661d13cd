/*
 * Init, PID 1 of a step. It builds the sandbox, drops all that it held, starts the command and
 * reaps. When the command ends or the channel closes, it kills every process that is left.
 */
#pragma once

#include "backend/namespace/root.h"
#include "backend/wall.h"
#include "executor/command.h"
#include "util/channel.h"

struct init_job {
    const struct policy *policy;
    struct command command;
    struct root_limits root_limits;
    generated_file_list files;
    const struct wall *wall; /* or NULL */
    int cgroup;              /* to start in, or -1 */
    bool is_box;   /* it starts no command, but a leader for each step (executor/box_init.h) */
    int box_lock;  /* that it keeps open for as long as the box's mounts are there */
    int tripwires; /* from tripwires_open() */
    int monitor;   /* a channel that gets HANDLE_GIT_COPIES and HANDLE_PRIVATE_TMPFS first, or -1 */
    /* Called in the new network namespace, with capabilities. */
    int (*open_network)(const struct policy *, struct channel_fds *, struct error *);
};

/* Init opens these before the command exists, and the supervisor looks into the step through them.
 */
enum init_handle {
    HANDLE_PROC,
    HANDLE_SEGMENTS,   /* the list of System V shared memory */
    HANDLE_GIT_COPIES, /* SANDBOX_GIT_COPIES */
    HANDLE_ROOT,
    HANDLE_MOUNT_NAMESPACE,
    HANDLE_PRIVATE_TMPFS, /* from root_build() */
    HANDLES,
};

/* Supervisor to a step's leader, which outside a box is init. */
struct init_order {
    enum {
        ORDER_GO,             /* the ids are mapped; and again, the command may start */
        ORDER_SIGNAL_COMMAND, /* to its first process */
        ORDER_SIGNAL_GROUP,   /* to the foreground process group, as a terminal would */
        ORDER_SIGNAL_ALL,
        ORDER_WIND_DOWN, /* signal all, and let them outlive the command */
        ORDER_LEAD,      /* to a box's init: carries the channel of a new step */
    } type;
    int signal;
};

enum init_stage {
    STAGE_NAMESPACES,
    STAGE_IDENTITY,
    STAGE_NETWORK,
    STAGE_MOUNTS,
    STAGE_CONFINEMENT,
    STAGE_DISPLAY,
    STAGE_EXEC,
    STAGE_GAVE_UP, /* in REPORT_ENDED: the leader failed with `error`, and killed the step */
};

/* Leader to supervisor. */
struct init_report {
    enum {
        REPORT_FAILED,   /* `stage` and `error`; the command did not start */
        REPORT_LEADING,  /* in a box, first of all: `command` is the leader; carries its pidfd */
        REPORT_READY,    /* carries the network's descriptors, the handles, then a PTY's ends or a
                            box's own folder */
        REPORT_LISTENER, /* if asked for: carries the notify handles, or `error.code` says why not
                          */
        REPORT_STARTED,  /* `command`; only with a PTY */
        REPORT_STOPPED,  /* the command has; only with a PTY */
        REPORT_USAGE,    /* `disk_bytes`, of all that init has reaped; only if asked for */
        REPORT_ENDED,    /* the command has, and unless `lingers`, every process of the step */
    } type;
    enum init_stage stage;
    struct error error;
    pid_t command;
    int wait_status;
    bool lingers;
    uint64_t cpu_ms, memory_peak, disk_bytes;
};

struct init {
    pid_t pid;
    int channel;
};

/* Every signal that the supervisor handles must be blocked already. */
int init_start(const struct init_job *job, struct init *init, struct error *error);
