/*
 * The hooks that confine nothing: they tell the model of the sandbox, keep its file tools in step
 * with the box's /tmp, and carry its requests for a grant. cli/hook.c answers them. Commands are
 * contained without them, so wiring that lacks them counts as live.
 */
#pragma once

#include "setup/setup.h"

/* Adds them to an agent's settings, or with `undo` removes them. `path` is for errors. */
int side_hooks_wire(const struct setup *setup, json_t *settings, const char *path,
                    struct error *error);
