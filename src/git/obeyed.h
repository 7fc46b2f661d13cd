/*
 * Finds the files that git's configuration makes it run or read: hooks, filter programs, includes.
 * A step that could write one would run code on the host, so they are guarded like the
 * configuration.
 */
#pragma once

#include "git/user.h"

/* The project's package manager replaces these, and they load far more than themselves. */
bool git_is_installed_package(const char *program);
/* Adds a folder of hooks. A hook is often a link to a script that is kept in the work tree. */
void git_obeyed_hooks(const char *hooks, string_list *paths);
/* Adds the hooks or the programs that an entry names, for a git that runs in the folder `from`. */
void git_obeyed_by_entry(const struct git_entry *entry, const char *from, string_list *paths);
/* Those of a repository's `own` settings and of the user's, with the files that `own` includes. */
string_list git_obeyed(const struct git_settings *own, const struct git_config *user,
                       const char *from);
/* The same of every entry that may apply, wherever git runs for this repository. */
void git_obeyed_by_settings(const struct git_folder *folder, const struct git_settings *settings,
                            string_list *paths);
/* All of these for a work tree's own repository. Fills in the user's settings. */
string_list git_obeyed_in(const char *work_tree, struct git_settings *settings);

/* Whether an open file is what `git init` copies from the user's templates as the hook `name`. */
bool git_is_template_hook(const char *name, int fd);

/*
 * Each program that is named by a path, and each script that follows an interpreter. Other
 * arguments are left out, since they may be keys. A relative path starts at `from`, and is left out
 * if that is NULL.
 */
string_list git_command_programs(const char *command, const char *from);
