/* Runs of one command, each by a fresh sbx in a box that is then thrown away. */
#pragma once

#include "audit/denial.h"
#include "plan/workspace.h"

#include <sys/types.h>

struct rehearsal {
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

/* From here until rehearsal_end(), a signal that would end sbx makes a run fail instead. */
int rehearsal_begin(struct rehearsal *self, struct error *error);
/* Fails if sbx could not start the command under this profile, or was interrupted. */
int rehearsal_run(struct rehearsal *self, const char *profile, struct attempt *attempt,
                  struct error *error);
bool rehearsal_is_interrupted(void);
/* Returns once the box is gone, or then dies by the signal that had come. */
void rehearsal_end(struct rehearsal *self);
