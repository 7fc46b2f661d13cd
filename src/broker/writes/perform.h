/*
 * Makes a write whose names have been found, with the step's rights and umask. No link is followed
 * and nothing waits. The kernel gives the errno value, so it is the one that the step would get.
 */
#pragma once

#include "broker/writes/lookup.h"
#include "broker/writes/request.h"

/* Beside the errno values. In both cases the call starts anew. */
enum {
    PERFORM_NAME_CHANGED = -1, /* another process has changed it since it was looked up */
    PERFORM_WOULD_WAIT = -2,   /* for a FIFO's reader, or a lease's holder */
};

struct performance {
    const struct lookup *lookup;
    int mount_namespace; /* the sandbox's */
    const struct write_request *request;
    const struct found *target, *source;
    mode_t umask;
};

/* Returns 0, an errno value or one of the above. An open that succeeds sets `*opened`. */
int perform_write(const struct performance *job, int *opened);
