/*
 * The changes that `sbx setup` makes to wire an agent to sbx-sh: a profile, a launcher script, and
 * the agent's own settings. They are planned as a list of edits, shown, and only then made.
 */
#pragma once

#include "setup/profile_options.h"
#include "util/arena.h"

#include <jansson.h>
#include <sys/types.h>

struct edit {
    const char *path;      /* absolute, and through no link */
    const char *old, *new; /* NULL: no file */
    mode_t mode;
    uid_t owner; /* of the old file */
    gid_t group;
    bool may_have_comments, may_have_byte_order_mark; /* JSON, whose reader allows that */
};

typedef LIST(struct edit) edit_list;

/* Reads a file, which may be missing, into an edit that changes nothing yet. */
int edit_open(const char *path, struct edit *edit, struct error *error);
/* Lists it, if it changes anything. */
void edit_keep(const struct edit *edit, edit_list *edits);

/* The object in the file, an empty one if there is no file, or NULL. */
json_t *edit_read_json(const struct edit *edit, struct error *error);
/* Changes the text in place (setup/json_text.h). The file goes if nothing of the user's is left. */
int edit_write_json(struct edit *edit, const json_t *document, struct error *error);

/* Each file is replaced whole. A removal takes the folders that it empties, up to `workspace`. */
int edit_apply(const struct edit *edit, const char *workspace, struct error *error);

struct setup {
    const struct agent *agent;
    const char *workspace;
    bool stage, undo;
    bool user;      /* for all projects; `workspace` is then only the one at hand */
    bool only_hook; /* the user's settings get no more than a single project needs */
    const char *cwd;
    struct profile_stack stack; /* -p and flags, for the profile */
    string_list proposed;       /* shipped profiles, for a profile that is new */
    bool only_checks; /* leaves working wiring alone, even if setup would now write it otherwise */
    /* setup_plan() fills in the rest. */
    const char *launcher, *profile;
    const char *profile_text; /* as it will be */
    bool has_profile;         /* already, or from the project that it came from */
    edit_list edits;
};

int setup_plan(struct setup *setup, struct error *error);
int setup_plan_launcher(struct setup *setup, struct error *error);
/* After setup_plan(): whether commands can run with this shipped profile. */
int setup_try_profile(const struct setup *setup, const char *name, struct error *error);

/* After setup_plan(): the hosts and requests that the profile allows. */
string_list setup_hosts(const struct setup *setup);

struct wiring_state {
    const char *agent;
    const char *problem; /* with its cure; NULL if the wiring is live */
};

typedef LIST(struct wiring_state) wiring_states;

/* Of each agent that has been set up for a workspace. */
wiring_states setup_inspect(const char *workspace);
