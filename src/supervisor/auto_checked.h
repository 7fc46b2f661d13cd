/*
 * What `checked = auto` means for a step. With checked writes the supervisor makes each write on
 * the step's behalf, which costs time for each file. So they go only to the steps that gain by
 * them: boxes, coding agents, and git or an installer in a workspace that has guarded files.
 */
#pragma once

#include "plan/workspace.h"
#include "policy.h"

/* Of a step with a sandbox of its own. Every box that is not staged wants them. */
bool auto_checked_is_wanted(const struct policy *policy, const struct workspace *workspace,
                            char *const *argv);
/* For a sandbox that wants them: whether the policy says `auto`, and they can run here. */
bool auto_checked_is_possible(const struct policy *policy);
/*
 * For a step that wanted them and has none: why, or NULL if that was the user's choice. It says so
 * the first time that this reason applies in the workspace.
 */
const char *auto_checked_explain(const struct policy *policy, const struct workspace *workspace);
