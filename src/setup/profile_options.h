/* Writes the -p and the policy flags of `sbx setup` into the text of a profile. */
#pragma once

#include "policy/load.h"

struct profile_options {
    struct profile_stack stack;
    const char *workspace;
    const char *cwd;   /* where the relative paths of flags start */
    const char *path;  /* of the profile */
    bool is_for_other; /* it is committed, for a machine with other files and tools */
    bool is_for_all;   /* projects. Grants are then absolute, and globs start at each project */
};

/*
 * Changes `text` so that each option takes effect: a line that would override one is removed. Other
 * lines and comments stay. Paths in the workspace become relative, and so hold in each work tree.
 * Fails if an option cannot be stored, or if no command could run under the result.
 */
int profile_options_write(const struct profile_options *options, const char **text,
                          struct error *error);

/* Whether commands could run under the profile `text`, and if so its policy. */
int profile_options_check(const struct profile_options *options, const char *text,
                          struct policy *policy, struct error *error);
