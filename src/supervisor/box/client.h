/* A step in a box: it joins one that is live, or first makes it so. */
#pragma once

#include "box/store.h"
#include "net/dial/netns_setup.h"
#include "supervisor/venue.h"

struct box_client {
    struct venue venue;
    struct box box;
    struct watch daemon;
    pid_t daemon_pid; /* if it is this process's child */
    int leader_process;
    struct error *cause; /* takes the host's next refusal, which is otherwise printed */
    /* Of the box's spec, only who the step is, its home and where it starts. */
    const struct workspace *workspace;
    struct spec spec;
    struct plan_inputs inputs;
    enum proxied_loopback proxied; /* by the box's network rules, which may not be its own */
};

/* Opens the box, which stays locked until the client is let in. */
struct box_client *box_client_new(const struct workspace *workspace, const char *name,
                                  bool may_begin, struct error *error);
/* As a step, which gets a leader; or with no `inputs` as a visitor, who keeps the mounts alive. */
int box_client_enter(struct box_client *self, const struct policy *policy,
                     const struct workspace *workspace, const struct plan_inputs *inputs,
                     struct error *error);
/* The leader's pid as the host numbers it, or 0. */
pid_t box_client_leader_pid(const struct box_client *self);
/* Waits for the sweep, and for the box to end if nothing else is in it. Harmless a second time. */
void box_client_leave(struct box_client *self, enum ending ending);
