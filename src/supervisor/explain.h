/* Turns the failure of a sandbox or of a command to start into its cause and its cure. */
#pragma once

#include "util/error.h"

struct step;

/* Adds to the error what the host's settings have to do with it. */
void explain_start_failure(struct error *error);
/* Rewrites a failed execve's error. Returns 126 or 127. */
int explain_exec_failure(const struct step *step, struct error *error);
