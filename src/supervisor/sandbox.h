/* A sandbox from its first process to its last: init, the network, the guards and the file sync. */
#pragma once

#include "supervisor/guard_monitor.h"
#include "supervisor/sync/sync.h"
#include "supervisor/venue.h"

struct sandbox {
    struct venue venue;
    struct guard_monitor *monitor; /* from start() */
    pid_t init;
    struct file_sync sync;
    struct watch tripwires;
};

struct sandbox *sandbox_new(void);
/*
 * After ENDING_WHOLE, init and the cleanup helper still take a while to tear down the
 * mounts. Not to wait for them at all would leave zombies in a container whose first process reaps
 * nothing.
 */
void sandbox_reap(struct sandbox *self);
/* The loop does it too, but may hear of a step's end first. */
void sandbox_check_tripwires(struct sandbox *self);
