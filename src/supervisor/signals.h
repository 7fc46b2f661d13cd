/*
 * The supervisor's signals. All are blocked and read from a signalfd, so that they can be passed on
 * to the step. sbx stops or dies by one only on purpose, to show its caller what the command did.
 */
#pragma once

#include "executor/exec_spec.h"
#include "util/process_list.h"

/* Blocks them, notes the caller's state in `options`, and returns a signalfd or -1. */
int signals_take(struct exec_options *options, struct error *error);

/*
 * Stops this process by a signal until it is continued, clock_ms() reaches `due_ms`, or the step
 * turns out to be running. The cleanup helper watches for the last two.
 */
void signals_stop_self(int number, uint64_t due_ms, const struct step_view *step);

/* Dies by a signal, without a core file. Returns only if the signal cannot kill this process. */
void signals_die_by(int number);
