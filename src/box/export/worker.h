/* Runs the part of an export or import that reads files of a step's or a stranger's. */
#pragma once

#include "util/error.h"

/*
 * In a child under confine_self(), which ignores modes, dies with this process, and can write only
 * to its open descriptors and beneath `writable`, which may be NULL.
 */
int worker_run(int (*work)(void *context, struct error *error), void *context, const char *writable,
               struct error *error);
