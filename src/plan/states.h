/* An agent's state: a folder that sbx keeps for the workspace, and the host's files that go into
 * it. */
#pragma once

#include "policy.h"

/* One `seed` or `login`. */
struct state_file {
    const struct path_rule *rule;
    const char *host;   /* as the rule spells it */
    const char *inside; /* likewise */
    const char *store;  /* the step sees its STATE_FILES, and nothing else of it */
    const char *name;   /* beneath STATE_FILES */
};

#define STATE_FILES "files"

struct states {
    const struct policy *policy;
    const char *workspace;         /* NULL if there is none */
    LIST(struct state_file) files; /* the last rule for each place */
};

/* Where a state, seed or login rule puts its file or folder. */
const char *state_inside(const struct path_rule *rule);
/* The folder of a state rule, beneath sbx's resolved state folder. */
const char *state_store(const char *own_folder, const char *workspace,
                        const struct path_rule *rule);
