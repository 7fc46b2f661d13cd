/*
 * A sandbox with all that runs outside it for as long as it lives: the network's egress, the
 * guards, the file sync and the tripwires. A step outside a box has these in its supervisor, and a
 * box in its daemon. The calls come in the order in which they stand here.
 */
#pragma once

#include "backend/backend.h"
#include "broker/listener.h"
#include "net/dial/egress.h"
#include "supervisor/guard_monitor.h"
#include "supervisor/sync/sync.h"

struct services {
    /* The owner fills these in, but for what the sandbox gets from its back end. */
    struct sandbox sandbox;
    struct loop *loop;
    struct outcome *outcome;
    /* Must kill the steps, also after the loop has ended. `key` is the outcome's `stopped`. */
    void (*stop)(void *owner, const char *key, const char *text);
    void *owner;

    struct egress *egress;
    struct guard_monitor *monitor;
    struct file_sync sync;
    struct watch tripwires;
    struct listener renames; /* of the file server, if the back end has a kernel of its own */
    struct traps rename_traps;
    bool is_connected;
};

/* Makes on the host what the spec counts on, and tells the user of the spec. */
int services_prepare_host(const struct policy *policy, const struct spec *spec,
                          const struct workspace *workspace, bool is_box, struct error *error);
/* Begins to build the sandbox. If it succeeds, services_stop() must follow. */
int services_create(struct services *self, struct error *error);
/* While the sandbox is being built. No command may be sent unless it has succeeded. */
int services_guard(struct services *self, struct error *error);
/* Waits until the sandbox is ready. It does nothing the second time. */
int services_connect(struct services *self, struct error *error);
/* The loop does this too, but may hear of a step's end first. */
void services_check_tripwires(struct services *self);
/* Kills what is left in the sandbox, saves the granted files and checks the guards. */
void services_stop(struct services *self);
/*
 * The sandbox's mounts take a while to be torn down, so this comes as late as it can. Not to wait
 * at all would leave zombies in a container whose first process reaps nothing.
 */
void services_reap(struct services *self);
