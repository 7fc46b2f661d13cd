/*
 * What a box's daemon tells the brokers of its steps, where the box has no mounts and no PID
 * namespace to say it: what the steps see now, and which processes are the box's. It is a file in
 * memory with a counter, at which a broker looks before each call. So a change binds every process
 * of the box at once, and the daemon waits for no broker, which may be stopped.
 */
#pragma once

#include "broker/listener.h"

struct shared_state {
    int fd; /* -1 if the box has namespaces */
    struct shared_header *header;
    uint64_t seen;       /* the counter, when `bytes` was read or written */
    struct buffer bytes; /* the strings of `mounts` point into it */
    struct buffer spare; /* in which the writer packs the next */
    /* In a reader, from malloc(). */
    mount_list mounts;
    executor_list executors;
};

/* These return -1 and errno. */

int shared_state_create(struct shared_state *self);
/* `mounts` are sorted. Their `parent`s are not read. */
int shared_state_write(struct shared_state *self, const mount_list *mounts,
                       const executor_list *executors);

/* Takes over `fd`. */
int shared_state_open(struct shared_state *self, int fd);
/* Returns 1 if it had changed, and 0 if not. The earlier lists are then freed. */
int shared_state_read(struct shared_state *self);
