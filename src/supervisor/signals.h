/* The supervisor's signals: all are taken as events, so that they can be passed to the step. */
#pragma once

#include "executor/command.h"
#include "util/process_list.h"

/* Blocks them, notes the caller's state in the command, and returns a signalfd or -1. */
int signals_take(struct command *command, struct error *error);

/*
 * Stops this process by a signal until it is continued, clock_ms() reaches `due_ms`, or the step
 * turns out to be running.
 */
void signals_stop_self(int number, uint64_t due_ms, const struct step_view *step);

/* Dies by a signal, without a core file. Returns only if the signal cannot kill this process. */
void signals_die_by(int number);
