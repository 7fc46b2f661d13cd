/*
 * The supervisor's side of the resolver: starts it at the first name, asks once for a name that
 * many wait for, and remembers an answer for a few seconds.
 */
#pragma once

#include "net/ipc.h"
#include "net/resolver/resolver.h"

/* Embedded in its owner. */
struct lookup {
    void (*done)(struct lookup *lookup, const struct name_result *result);
    STAILQ_ENTRY(lookup) link;
};

/* The owner fills in `ipc.loop` and `ipc.broken`, and zeroes the rest. */
struct lookups {
    struct ipc ipc;
    pid_t pid;
    LIST_HEAD(, name_entry) names;
    uint64_t last_id;
};

/* Calls done(), perhaps before it returns. Or returns -1 and errno. */
int lookup_start(struct lookups *lookups, struct lookup *lookup, const char *name);
/* Forgets all who wait, and ends the resolver. Returns its wait status. */
int lookups_stop(struct lookups *lookups);
