/* The callers that `sbx setup` can wire up, and the edits that do it. */
#pragma once

#include "setup/edits.h"

struct setup {
    const struct agent *agent;
    const char *workspace;
    bool stage, undo;
    bool
        only_checks; /* plans no edit of wiring that works, though setup would write it otherwise */
    /* setup_plan() fills in the rest. */
    const char *launcher, *profile;
    edit_list edits;
};

struct agent {
    const char *name;
    /* Shell code for the launcher: what it does inside a sandbox, and outside. NULL for none. */
    const char *inside, *outside;
    const char *guards; /* lines for the profile's [files] */
    /* Edits the agent's own settings. */
    int (*wire)(struct setup *setup, struct error *error);
    /* What keeps complete wiring from being used, with the cure; or NULL. May be NULL. */
    const char *(*obstacle)(const struct setup *setup);
    const char *uncovered; /* lines */
};

extern const struct agent agents[];
extern const size_t agent_count;

int setup_plan(struct setup *setup, struct error *error);

struct wiring_state {
    const char *agent;
    const char *problem; /* with its cure; NULL if the wiring is live */
};

typedef LIST(struct wiring_state) wiring_states;

/* Of each agent that has been set up for a workspace. */
wiring_states setup_inspect(const char *workspace);
