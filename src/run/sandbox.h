/* A sandbox from its first process to its last: init, the network, the guards and the courier. */
#pragma once

#include "run/keeper.h"
#include "run/venue.h"

struct sandbox {
    struct venue venue;
    struct keeper *keeper; /* from start() */
    pid_t init, deputy, courier;
    struct watch courier_end;
    struct watch logins; /* a timer; `ready` is NULL if there is none */
    struct watch tripwires;
};

struct sandbox *sandbox_new(void);
/*
 * After ENDING_WHOLE, init and the keeper's deputy still take a while to tear down the mounts. Not
 * to wait for them at all would leave zombies in a container whose first process reaps nothing.
 */
void sandbox_reap(struct sandbox *self);
/* The loop does it too, but may hear of a step's end first. */
void sandbox_check_tripwires(struct sandbox *self);
