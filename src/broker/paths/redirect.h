/*
 * Has a step's thread make another call than the one that was trapped, by tracing it for a moment.
 * The broker cannot enter a folder or run a program in a step's place, and the kernel knows nothing
 * of translated paths. This only helps: the thread does what it could do by itself.
 *
 * Each answers the call and returns 0, or returns -1 if the thread cannot be traced.
 */
#pragma once

#include "broker/call.h"

int redirect_chdir(const struct call *call, int folder);
/* Runs `program`. Any `words` take the place of the first argument. */
int redirect_exec(const struct call *call, const char *program, const string_list *words);
