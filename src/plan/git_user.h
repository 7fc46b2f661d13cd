/*
 * The user's git settings inside a step. Habits go to ~/.gitconfig. Safety settings (hooks,
 * filters, attributes, checks) go to a file that it includes, so that they follow the host's even
 * in a box whose ~/.gitconfig a step has changed. Keys that are on neither list stay outside.
 */
#pragma once

#include "git/user.h"
#include "plan/git_needs.h"

struct git_user {
    struct git_needs needs;
    struct git_config habits, safety;
    struct git_config filters; /* the user's and the repositories' commands for them */
    string_list ignore_files;  /* that repositories name, and the step may not see */
};

/* Shows the hooks and programs that the user's settings name. */
struct git_user *git_user_begin(struct draft *draft, const struct git_settings *settings);
/* Stands in for the files that a repository's own settings name, and the step cannot see. */
void git_user_add_repository(struct git_user *user, const struct git_folder *folder,
                             const struct git_settings *own);
/* After the last repository. `ignore`, unless NULL, takes the place of the user's ignore file. */
void git_user_write(struct git_user *user, const char *ignore);

/* These two need the settled spec. */
void git_user_finish(const struct git_user *user);
/* The text of a repository's core.excludesfile or core.attributesfile, as git inside would read it.
 * With `folder` NULL, the user's.
 */
const char *git_user_patterns(const struct git_user *user, const struct git_folder *folder,
                              const char *name);
