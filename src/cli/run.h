/* What `sbx run` shares with the other verbs that start a step, and with sbx-sh. */
#pragma once

#include "cli/options.h"
#include "supervisor/step.h"

/* As options_load(), for a step that is about to run. */
int run_load(const struct options *options, struct workspace *workspace, struct policy *policy,
             struct error *error);
/* What sbx-sh would load for a wired agent's next command. `box` may become NULL. */
int shell_load(struct workspace *workspace, struct policy *policy, const char **box,
               struct error *error);
/* The shell that -c runs: that of the policy's image, if any. `policy` may be NULL. */
const char *run_shell(const struct policy *policy);
/* The step's box, or NULL. */
const char *run_box(const struct options *options, const struct policy *policy);
