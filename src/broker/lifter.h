/*
 * The lifter: a process that readies an overlay's folders for a rename (box/lift.h). It has the
 * step's user and mounts and no capability, so no race can turn it to anything that
 * the step could not do itself. It never makes the rename. The step can neither see nor signal it.
 */
#pragma once

#include "plan/spec.h"

#include <limits.h>

struct lifter {
    pid_t pid; /* 0 while there is none */
    int channel;
};

/*
 * Sent with the two folders from which the paths start. The answer is an int: 0 if the rename
 * should go on, or the errno value with which it should fail.
 */
struct lifter_job {
    unsigned flags;
    char paths[2][PATH_MAX];
};

/* Returns -1 and errno. The lifter outlives its parent as long as a fork holds the channel. */
int lifter_start(struct lifter *lifter, const struct spec *spec, int mount_namespace);
/* Leaves it to such a fork. */
void lifter_let_go(struct lifter *lifter);
/* Waits for its end. One that is at work first leaves every folder whole. */
void lifter_stop(struct lifter *lifter);
