/*
 * What a coding agent gives its own shell, and so what sbx-sh brings into the sandbox: variables,
 * Claude Code's own functions, and Codex's apply_patch. What looks secret stays outside.
 */
#pragma once

#include "policy.h"

#include <sys/types.h>

/*
 * Passes the variables that agents set for their commands, and those that the process `agent` has
 * added to what it was started with, as from its settings. `agent` may be 0.
 */
void agent_pass_variables(pid_t agent, struct policy *policy);

/* The file that the process `agent` runs, if it is Claude Code or Codex; else NULL. */
const char *agent_program(const char *name, pid_t agent);
/* Shows that program, which doubles as Claude Code's rg, grep and find, or Codex's apply_patch. */
void agent_offer_program(const char *name, const char *program, struct policy *policy);

/*
 * A file in memory with Claude Code's own part of its snapshot of the shell. `digest` gets its
 * SHA-256. Returns -1 and errno.
 */
int agent_open_snapshot(const char *path, const char **digest);

/* What the model wrote, out of Claude Code's `PREAMBLE && eval 'COMMAND'`; or NULL. No I/O. */
const char *agent_typed_command(const char *string);

/*
 * Claude Code sends each command's output to a file in a folder of its session, and tells the model
 * the path if the command runs in the background. This shows that one folder, read-only.
 */
void agent_show_task_output(struct policy *policy);
