/* Setting aside what a step planted. Nothing is deleted, and no link is followed. */
#pragma once

#include "git/repository.h"
#include "guard/survey.h"

#include <time.h>

struct sweep {
    const struct survey *survey;
    const char *workspace;
    string_list writable;
    struct timespec began;
    bool step_is_running;
    bool at_random;     /* what is held gets a name that the step could not have guessed */
    const char *advice; /* what must be done before a held file is renamed back, or NULL */
    string_list held;   /* as they are shown */
};

struct sweep sweep_new(const struct survey *survey);
/* A path as the user knows it: from the workspace, if it lies there. */
const char *sweep_shown(const struct sweep *sweep, const char *path);

bool sweep_is_since(const struct sweep *sweep, struct timespec time);
/* Whether something is at a path in a git folder, and the step could have put it there. */
bool sweep_is_exposed(const struct sweep *sweep, const char *path);

/* Gives the owner back the permissions that a step took from a path and the folders above it. */
void hold_unlock(const string_list *writable, const char *path);

/* Renames a path to NAME.sbx-held, or to a name like it if that is taken, and says why. */
void hold(struct sweep *sweep, const char *path, const char *why);
/* The same, to PREFIXNAME.sbx-held. */
void hold_with_prefix(struct sweep *sweep, const char *path, const char *prefix, const char *why);
