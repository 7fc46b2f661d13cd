/*
 * All that the user who started the MCP server lets the model reach: one policy, one box, and the
 * forks that the model makes of that box. It is fixed at the start, so nothing that a model writes
 * can widen it.
 */
#pragma once

#include "plan/workspace.h"
#include "policy.h"
#include "serve/mcp/job.h"

struct scope {
    const struct policy *policy;
    struct workspace workspace;
    const char *box;
    const char *shell; /* that takes -c */
    json_t *forks;     /* their names; the one part that grows */
    char owner[33];    /* random: marks the steps that this server may undo */
};

/* Called once. The server reads no profile afterwards. */
int scope_set(const struct scope *given, struct error *error);
const struct scope *scope(void);

/* The main box for NULL, or a fork by its name. Any other name is an error, and gives NULL. */
const char *scope_box(const char *name, struct error *error);

struct step_options {
    const char *box;         /* from scope_box() */
    const char *const *argv; /* the command */
    uint64_t time_ms;        /* the policy's limit holds if this is 0 or longer */
    struct job_options streams;
    bool is_file_operation; /* `argv` is one of executor/files.h */
};

struct job *scope_start_step(const struct step_options *options, struct error *error);
