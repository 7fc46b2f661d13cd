/*
 * Decides which of an agent's settings files get the wiring, and keeps them out of commits.
 *
 * A project's own settings name the project's launcher. The user's settings, which every session
 * loads, name the user's launcher. They are wired by `sbx setup --user`, for all projects. They
 * also get a hook for the sake of one project, where its own settings are tracked by git or would
 * not be loaded in each subfolder and work tree. That hook leaves other projects alone.
 */
#pragma once

#include "setup/setup.h"

/* Whether a text names some launcher of `sbx setup`. It may be NULL. */
bool settings_name_launcher(const char *text);

/* Where the user has the settings that a project has in `file`; NULL if nowhere. */
const char *settings_of_user(const char *file);
/* As edit_open(), of that file of the project, or with `setup->user` of the user. */
int settings_open(const struct setup *setup, const char *file, struct edit *edit,
                  struct error *error);

/* Plans the edits of all settings, and of the repository's list of files to ignore. */
int settings_plan(struct setup *setup, struct error *error);
/*
 * A file in the project's git folder, or NULL. It names the launcher if no settings of the project
 * do, so that a project that has moved is not taken for one that was never wired.
 */
const char *settings_note(const char *workspace, const char *agent);
/* Whether git tracks the project's settings file. */
bool settings_are_tracked(const struct setup *setup);

/*
 * For a hook in the user's settings: sets the workspace for the session in the current folder.
 * Returns whether that session is wired, or -1.
 */
int settings_find_session(struct setup *setup, struct error *error);
