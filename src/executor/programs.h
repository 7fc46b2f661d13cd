/*
 * `exec`: the only programs that a step may start. Its paths mean what the step sees, so they are
 * looked up inside, as each command starts.
 */
#pragma once

#include "executor/command.h"

/* In the supervisor: refuses a list that could not be enforced. */
int programs_check(const struct policy *policy, struct error *error);
/* In the command's process. */
int programs_confine(const struct command *command, struct error *error);
/* After its execve failed: if a list is why, says what to add, and sets the code to EPERM. */
void programs_explain(const struct command *command, struct error *error);
