/*
 * Ties a step of a wired agent, and its background processes, to the sessions that use its box
 * (box/session.h). It waits for one living agent at a time, and so also learns of a SIGKILL.
 */
#pragma once

#include "box/store.h"
#include "util/loop.h"

/* As `stopped` in the log, and what to say. */
#define SESSION_KEY "session"
#define SESSION_ENDED "the agent's session has ended"

struct session_watch {
    struct loop *loop;
    const struct box *box;
    void (*ended)(struct session_watch *self); /* once none of the box's sessions lives */
    struct watch agent;
};

/* The caller has set the first three members. Records the session `name` in the box. */
int session_watch_begin(struct session_watch *self, const char *name, struct error *error);
