/*
 * The side of a step, or of a verb that wants a box's files, towards the box's daemon. It joins a
 * box that is live, or first makes it so. The box stays live while it is connected.
 */
#pragma once

#include "backend/backend.h"
#include "box/live.h"
#include "supervisor/box/protocol.h"
#include "supervisor/box/shared_state.h"
#include "supervisor/outcome.h"

struct box_client {
    struct box box;
    const struct policy *policy;
    const struct plan_inputs *inputs; /* NULL for a verb */
    const struct workspace *workspace;
    struct connection daemon;
    pid_t daemon_pid;        /* if it is this process's child */
    struct outcome *outcome; /* takes the daemon's news; NULL for a verb */
    struct error *cause;     /* takes its next refusal, which is otherwise printed */
    const char *session;     /* of box/session.h, or NULL */
    struct welcome welcome;
    int handles[HANDLES];
    struct executor_client executor; /* of a step */
    int executor_process;            /* a pidfd of that, or -1 */

    /* In a box with no namespaces: see supervisor/box/own_executor.h. */
    struct shared_state shared;
    mount_list joined_mounts;
    struct sandbox own_sandbox;
    struct watch daemon_end;
    struct loop *loop; /* that has that watch, or NULL */
};

/* For a step, which gets an executor of its own. After a failure too, it must leave. */
int box_client_join(struct box_client *self, const char *name, const struct policy *policy,
                    const struct workspace *workspace, const struct plan_inputs *inputs,
                    const char *session, struct outcome *outcome, struct error *error);
/* For a verb, which gets only the handles. A box that is not live gets its mounts from `policy`. */
int box_client_open_files(struct box_client *self, const char *name, const struct policy *policy,
                          const struct workspace *workspace, struct error *error);
/* For that verb: the bytes that are left of the box's disk quota, or NULL if it has none. */
int box_client_find_room(struct box_client *self, uint64_t **room, struct error *error);
/* Has the box measured afresh. It fails with the code ESRCH if the box is not live. */
int live_usage_ask(const struct box *box, struct live_usage *usage, struct error *error);
/* Lets the loop pass the daemon's news to the outcome. */
int box_client_listen(struct box_client *self, struct loop *loop, struct error *error);
/* Hands the box's network the channel of a step that asks. Returns -1 and errno. */
int box_client_add_approver(struct box_client *self, int channel);
/* Tells the daemon of an executor that the step has started itself. */
int box_client_name_executor(struct box_client *self, struct error *error);
/* For a process that has forked, and leaves the box to its child. */
void box_client_abandon(struct box_client *self);
/* Waits for the guards' scan, and for the box to end if it is now empty. Harmless a second time. */
void box_client_leave(struct box_client *self, enum ending ending);
/* With separate users: this process becomes the box's root for good, and so reaches every file. */
int box_client_join_users(const struct box_client *self, struct error *error);
