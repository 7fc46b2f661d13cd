/*
 * A step's leader starts the command, passes signals on, reaps, and reports to the supervisor. All
 * of the step descends from it. Outside a box it is init itself.
 */
#pragma once

#include "backend/namespace/init.h"

struct leader {
    const struct command *command;
    int channel, child_events, terminal;
    pid_t command_pid;
    bool command_ended, winding_down, frozen;
    struct init_report report; /* a failure below fills its error */
};

struct leader leader_new(const struct command *command, int channel);
/* `fds` may be NULL. */
int leader_await_go(struct leader *self, struct channel_fds *fds);
/* Enters the folder, and appends the ends of the step's terminal. */
int leader_prepare(struct leader *self, const char *start, struct channel_fds *fds);
/* Sends `fds`, and closes them. */
int leader_report_ready(struct leader *self, struct channel_fds *fds);
/* REPORT_STARTED, REPORT_STOPPED or REPORT_USAGE, if the supervisor wants it. */
void leader_notify(struct leader *self, int type);
/* Reports that it is ready, and starts the command. */
int leader_spawn(struct leader *self, struct channel_fds *fds);
/* Its middle part alone, for a back end that reports by itself. */
int leader_start_command(struct leader *self);
/* Notes for REPORT_ENDED that the step must end, since the leader cannot do `what`. Uses errno. */
void leader_give_up(struct leader *self, const char *what);
/* Returns false if the step is to be killed: by that order, or as no more can come. */
bool leader_take_order(struct leader *self, struct init_order *order);
/*
 * Until the command ends; or, once it has, until the rest have. Returns true if processes are left
 * that may go on.
 */
bool leader_serve(struct leader *self);
/* Kills and reaps the step. Returns false if it could not catch all of it. */
bool leader_end_all(struct leader *self);

/* For the other end, after a failed order: puts the leader's own reason in `error`, if it left one.
 */
void leader_hear_last_word(int channel, struct error *error);
