/* Turns the failure of a sandbox or of a command into its cause and its cure. */
#pragma once

#include "broker/listener.h"
#include "supervisor/limits/output.h"
#include "supervisor/terminal/terminal.h"

struct step;

/* Adds to the error what the host's settings have to do with it. */
void explain_start_failure(const struct policy *policy, struct error *error);
/* Rewrites a failed execve's error. Returns 126 or 127. */
int explain_exec_failure(const struct step *step, struct error *error);

/* For `explain = errors`, before the step's streams are chosen: has the last of its output kept. */
int explain_keep_output(const struct policy *policy, struct error *error);
/*
 * Once the command has ended, and before its sandbox is left: records the denials that this output
 * points to. It stops waiting for the output if `interrupt` can be read.
 */
void explain_output(struct listener *listener, struct output *output, struct terminal *terminal,
                    int interrupt, bool has_failed);
