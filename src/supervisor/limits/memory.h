/*
 * A step's memory without a cgroup: what could not be given back by dropping a cache. A page that
 * several processes share counts once.
 */
#pragma once

#include "supervisor/limits/meter.h"

struct memory_sources {
    int proc;
    int store;    /* anything in the tmpfs of the private folders */
    int segments; /* /proc/sysvipc/shm, as opened inside */
};

/* Costs milliseconds for each gigabyte, so memory_may_be() says when it is worth it. */
uint64_t memory_measure(const struct memory_sources *sources, const struct process_list *processes);

/* What a process list and one more call can tell. */
struct memory_signs {
    uint64_t resident, faults, shared;
};

struct memory_signs memory_signs_of(const struct process_list *processes);
/* The most that it can be now, if it was `measured` at the signs `then`. */
uint64_t memory_may_be(uint64_t measured, struct memory_signs then, struct memory_signs now);
