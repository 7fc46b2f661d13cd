/*
 * The hooks and programs that git's settings name. Git skips a hook that is not there, so each one
 * is either shown to the step, or replaced by a script that fails and names the cure.
 *
 * Only the user's own settings may show a file. A repository's may have come with a download.
 */
#pragma once

#include "plan/offer.h"

struct git_needs {
    struct offers offers;
    bool may_show; /* false if the step can commit nothing */
};

struct git_needs git_needs_new(struct draft *draft);

/* These show it read-only, unless it holds a credential. */
void git_bring_program(struct git_needs *needs, const char *path);
/* `hooks` is the folder itself, or lies in it. */
void git_bring_folder(struct git_needs *needs, const char *folder, const char *hooks);

/* These show nothing, and make git fail unless the step sees it anyway. */
void git_need_program(struct git_needs *needs, const char *path);
void git_need_hooks(struct git_needs *needs, const char *hooks);

/* Whether the step is sure to see the host's file at a resolved path. */
bool git_needs_sees(const struct git_needs *needs, const char *path);
/* Puts a text where the host has a file, unless the step sees the host's. */
void git_needs_replace(struct git_needs *needs, const struct resolved *file, const char *text);
bool git_script_has_credential(const char *text);
/* A shell command that prints the reason, names `path` as the one to grant, and fails. */
const char *git_failing_command(const char *reason, const char *path);
