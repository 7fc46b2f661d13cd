/*
 * Git's whole configuration as the host's git would see it: the system's, the user's and a
 * repository's, with includes followed.
 */
#pragma once

#include "git/repository.h"

struct git_settings {
    /* What holds for the repository. Any other conditional include has `included` set. */
    struct git_config config;
    /* That, and what those includes hold, which may apply on another branch or repository. */
    struct git_config possible;
    bool is_unjudged;  /* a step may just have written a file, so each is parsed confined */
    string_list files; /* every file that was read, or would be if it existed */
};

/*
 * The system's file and the user's own. `folder` is the repository that conditional includes ask
 * about, or NULL.
 */
void git_settings_of_user(const struct git_folder *folder, struct git_settings *settings);
/* Adds a repository's own entries and includes. */
void git_settings_add_folder(const struct git_folder *folder, struct git_settings *settings);
/* Whether an include's condition could hold for some repository at or beneath a folder. */
bool git_condition_may_hold(const char *condition, const char *folder);

/* Expands "~", "~USER" and "%(prefix)" in a path. A relative one starts at `base`. */
const char *git_expand_path(const char *value, const char *base);
/* A value that names a file, less the ":(optional)" that may stand before it. */
const char *git_path_in(const char *value);
/* That file's path, or NULL if it depends on where git runs. */
const char *git_absolute_path(const char *value);
