/*
 * Parses the options of every verb, with glibc's argp, and loads the policy that they ask for. Each
 * key of a profile that has a flag is an option too (policy/keys.c).
 */
#pragma once

#include "plan/workspace.h"
#include "policy/load.h"

#include <stdio.h>
#include <time.h>

/* Which options a verb takes, beside --help, --quiet and --verbose. */
enum option_group {
    OPTIONS_WORKSPACE = 1, /* -C */
    OPTIONS_POLICY = 2,    /* -p, --reset, --no-project and the keys */
    OPTIONS_STEP = 4,      /* -c, --result, --keep-fd, --version */
    OPTIONS_JSON = 8,
    OPTIONS_STAT = 1 << 4,
    OPTIONS_FORCE = 1 << 5,
    OPTIONS_GUARDED = 1 << 6,
    OPTIONS_ALL = 1 << 7,
    OPTIONS_BOX = 1 << 12,    /* -b */
    OPTIONS_FOLLOW = 1 << 13, /* -f */
    OPTIONS_ALWAYS = 1 << 14,
    OPTIONS_OUTPUT = 1 << 15, /* -o */
    OPTIONS_EXPORT = 1 << 16, /* -o and --oci */
    OPTIONS_PATCH = 1 << 17,  /* -p, where it names no profile */
    OPTIONS_SETUP = 1 << 18,
    OPTIONS_LOG_STEP = 1 << 20, /* --step */
    OPTIONS_LOG_FILTERS = 1 << 21,
    OPTIONS_UNDO = 1 << 24, /* --list, --diff, --forget and --since */
    OPTIONS_DRY_RUN = 1 << 27,
    OPTIONS_ANYWHERE = 1 << 29, /* options do not end at the first other word */
    OPTIONS_TAIL = 1 << 30,     /* the words after -- go to `tail` */
    OPTIONS_RUN = OPTIONS_WORKSPACE | OPTIONS_POLICY | OPTIONS_BOX | OPTIONS_STEP,
};

/* What `sbx audit` is asked for. */
struct log_options {
    const char *step, *since;
    string_list events;
    bool denials, follow, full;
};

struct options {
    struct profile_stack stack;
    const char *workspace; /* -C or SBX_WORKSPACE, or NULL */
    const char *script;    /* -c, or NULL */
    const char *result_path;
    const char *output; /* -o, or NULL */
    LIST(int) kept_fds;
    const char *box; /* -b or SBX_BOX, or NULL */
    bool yes, dry_run, undo, hook, user, no_detect;
    bool list, diff, forget;
    bool json, stat, force, guarded, patch, all, help, version;
    bool always, oci;
    struct log_options log;
    char **argv;  /* as it was given */
    char **words; /* those that are no option */
    char **tail;  /* NULL if there is no -- */
};

/* argv[0] is passed over. After an error, the options that could be read are still filled in. */
int options_parse(int argc, char **argv, int groups, struct options *options, struct error *error);
/* With SBX_PROFILE in place of a missing -p. */
struct profile_stack options_stack(const struct options *options, const char *workspace);
struct profile_places options_places(const struct workspace *workspace);
/* Finds the workspace and loads the policy that the options ask for. */
int options_load(const struct options *options, struct workspace *workspace, struct policy *policy,
                 struct error *error);
/* The same, over what `sbx box create` has recorded for a box. `box` may be NULL. */
int options_load_box(const struct options *options, const char *box, struct workspace *workspace,
                     struct policy *policy, struct error *error);
/* The same for a step, also with what `sbx policy allow` has granted its box. */
int options_load_step(const struct options *options, struct workspace *workspace,
                      struct policy *policy, struct error *error);
/* The options of some groups. A row with no `doc` ends them, and one with no `key` is a heading. */
const struct argp_option *options_table(int groups);

/* The paths that follow --, made absolute and clean. The list is empty if there is no --. */
int options_paths(const struct options *options, const char *workspace, string_list *paths,
                  struct error *error);
/* The value of --since: a time ago, or a date. */
int options_parse_since(const char *text, struct timespec *moment, struct error *error);
