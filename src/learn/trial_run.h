/*
 * Runs one command again and again for `sbx policy learn`: each time by a fresh sbx, in a box that
 * is then removed, so that no run changes the workspace or sees what the last one left.
 */
#pragma once

#include "audit/denial.h"
#include "plan/workspace.h"

#include <sys/types.h>

struct trial {
    const struct workspace *workspace;
    char *const *command;
    bool no_project, stages;
    const char *box, *folder;
    const char *copies; /* a private folder that a step can be granted, unlike the state folder */
};

struct attempt {
    bool passed, was_stopped;
    const char *ending; /* of one that failed: "exited 2" */
    const char *output; /* the last of it */
    struct denials denials;
};

/* From here until trial_end(), a signal that would end sbx makes a run fail instead. */
int trial_begin(struct trial *self, struct error *error);
/* Fails if sbx could not start the command under this profile, or was interrupted. */
int trial_run(struct trial *self, const char *profile, struct attempt *attempt,
              struct error *error);
bool trial_is_interrupted(void);
/* Returns once the box is gone, or then dies by the signal that had come. */
void trial_end(struct trial *self);
