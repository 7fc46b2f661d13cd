/*
 * Sorts the keys of git's configuration by what they can do: run a program, redirect a push, hold a
 * credential, or nothing of the kind ("inert"). The lists allow, so an unknown key is never inert.
 */
#pragma once

#include "git/config.h"

#define GIT_NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-"

/* The user's preferences that come along into a step. */
bool git_entry_is_preference(const struct git_entry *entry);
/* Those that come along because git would be less careful without them: hooks, filters, checks. */
bool git_entry_is_safety(const struct git_entry *entry);

/* Keys whose value is a shell command that git runs on what it commits, checks out or merges. */
#define GIT_COMMAND_KEYS \
    "hook.*.command filter.*.clean filter.*.smudge filter.*.process merge.*.driver"

/* A text with the login taken out of each URL. The text itself, or NULL, if it has none. */
const char *git_without_logins(const char *text);
bool git_entry_has_secret(const struct git_entry *entry);
bool git_config_has_secrets(const struct git_config *config);
/* The entries that hold no credential, with those in URLs taken out. */
struct git_config git_config_without_secrets(const struct git_config *config);

/* Whether fetching from or pushing to a local path could run something that a step wrote. */
struct path_judge {
    bool (*is_safe)(const struct path_judge *self, const char *path);
};

bool git_url_is_ordinary(const char *url, const struct path_judge *judge);
bool git_has_remote(const struct git_config *config, const char *name);

/* Of what git_config_get() returns. */
bool git_value_is_true(const char *value);

/*
 * Whether an entry tells git how to read the repository's files, with a value that is harmless.
 * `config` has the remotes that it may name.
 */
bool git_entry_is_format(const struct git_entry *entry, const struct git_config *config,
                         const struct path_judge *judge);
/* Whether a step may set the key in config.worktree, where a remote would override the host's. */
bool git_entry_suits_work_tree(const struct git_entry *entry);
/* Whether an entry of a repository that a step made can stay: it runs and redirects nothing. */
bool git_entry_is_inert(const struct git_entry *entry, const struct git_config *config,
                        const struct path_judge *judge);

/* Keys or refs for a message: "a, b and 3 more". */
const char *git_names_text(const string_list *names);
