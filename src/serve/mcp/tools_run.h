/* What the tools that run a command share. */
#pragma once

#include "serve/mcp/call.h"

enum {
    SHORT_STEP_MS = 60000, /* the time limit of a step that a tool itself needs */
};

#define COMMAND_ARGUMENT \
    "command", FIELD_TEXT, "A command line for bash (sh if there is none).", .is_required = true
#define CWD_ARGUMENT                                                                          \
    "cwd", FIELD_TEXT,                                                                        \
        .description = "The folder to run in: absolute, from the project's root, or from ~. " \
                       "Default: the project's root."
#define ENV_ARGUMENT \
    "env", FIELD_VARIABLES, .description = "Environment variables to set for this command."

/* How a step ended. */
extern const struct field ending_results[];
/* Adds those to a result. Returns false if sbx failed, or stopped the step. */
bool run_add_ending(struct job *job, json_t *result);

/* Starts a call's `command`, with its `cwd` and `env`, within its `timeout_seconds` or `usual_ms`.
 */
struct job *run_start_command(const struct call *call, uint64_t usual_ms,
                              const struct job_options *streams, struct error *error);
/* Cuts a list to its first `most` items, and returns how many it lost. */
size_t run_shorten(json_t *list, size_t most);
