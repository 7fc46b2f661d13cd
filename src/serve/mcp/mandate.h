/* All that the operator lets a model reach: one policy, one box, and the forks made of it. */
#pragma once

#include "plan/workspace.h"
#include "policy.h"
#include "serve/mcp/job.h"

enum {
    MOST_FORKS = 16,
};

struct mandate {
    struct policy policy;
    struct workspace workspace;
    const char *box;
    const char *shell; /* that takes -c */
    char owner[33];    /* random: marks the steps that this server may undo */
};

/* Fixes the server's mandate. It reads no profile afterwards. */
int mandate_fix(const struct mandate *given, struct error *error);
const struct mandate *mandate(void);

/* The box that a call may mean by this name, which is NULL for the operator's own. Else NULL. */
const char *mandate_box(const char *name, struct error *error);
json_t *mandate_forks(void);
void mandate_add_fork(const char *name);

struct step_order {
    const char *box;         /* from mandate_box() */
    const char *const *argv; /* the command */
    uint64_t time_ms;        /* the policy's limit holds if this is 0 or longer */
    struct job_order streams;
};

struct job *mandate_start_step(const struct step_order *order, struct error *error);
