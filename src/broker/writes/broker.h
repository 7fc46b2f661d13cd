/*
 * The write broker, for checked writes. Landlock gives a checked step no right to write, make,
 * remove or move anything in the host's trees, and its seccomp filter traps each call that would.
 * The broker resolves the call's paths, shows the write to the guards and to undo, and makes it
 * with the step's rights. A call on any other place goes on to the kernel, where Landlock refuses
 * it if the step has changed its meaning meanwhile.
 *
 * It runs in the process that supervises the step, so a step ends when its broker does.
 */
#pragma once

#include "broker/call.h"
#include "broker/lookup.h"

/* Why this policy's step cannot have checked writes on this host, with the cure in brackets; or
 * NULL. */
const char *broker_why_unavailable(const struct policy *policy);
/* Refuses `checked = yes` where they cannot run. */
int broker_check_policy(const struct policy *policy, struct error *error);

void broker_trap(struct traps *traps);
/* Once the sandbox runs. NULL is a failure. */
struct broker *broker_open(const struct listener *listener, struct error *error);
/* Answers or postpones a call of OPS_OF_WRITE_BROKER. */
void broker_serve(struct broker *self, const struct call *call);
/*
 * Landlock does not cover a change of mode, so none may be left to the kernel. `change` makes it to
 * the open `file`, and returns an errno value or 0, as this does. Below 0: postpone the call.
 */
int broker_change_mode(struct broker *self, const struct call *call, struct found *file,
                       mode_t mode, int (*change)(void *context), void *context);
/* Whether a write at this path inside, if it is made at all, is made by the broker. */
bool broker_covers(const struct broker *self, const char *path);
void broker_renew_mounts(struct broker *self); /* after a box_follower has replaced them */
void broker_close(struct broker *self);
/* Runs `work` while no other step writes. Returns its errno value, or a negative one if it must
 * wait. */
int broker_run_alone(struct broker *self, int (*work)(void *context), void *context);
