/*
 * A private X display: Xvfb, inside the sandbox, as a child of init. It is confined as a step is,
 * but in a Landlock domain of its own, so that a step can neither trace nor signal it.
 */
#pragma once

#include "executor/command.h"
#include "plan/display.h"

/*
 * In init, before it enters any Landlock domain. Returns the server's pid once it takes clients, 0
 * if the policy has no display, or -1. It gives up when `channel` closes.
 */
pid_t display_start(const struct policy *policy, const struct command *command, bool is_box,
                    int channel, struct error *error);
