/*
 * Finds the workspace, the folder that a step works in: the one that -C names, else the git work
 * tree around the current folder, else that folder. One that would grant too much is refused.
 */
#pragma once

#include "util/error.h"

struct workspace {
    const char *cwd;  /* the caller's current folder, resolved; "/" if it is gone */
    const char *path; /* resolved; relative paths in profiles start here */
    /* Why `path` is not granted ("the home folder"), or NULL. It then has no project profile. */
    const char *refused;
    bool pinned;      /* by -C or SBX_WORKSPACE */
    bool is_left_out; /* `refused` is set since the box was created with none (box/created.h) */
};

/* `pinned` is the value of -C or SBX_WORKSPACE, or NULL. */
int workspace_find(const char *pinned, struct workspace *workspace, struct error *error);
