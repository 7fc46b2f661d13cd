/*
 * Measures what a step uses where no cgroup counts it: from outside, through the sandbox's /proc.
 * Memory is what could not be given back by dropping a cache, and a shared page counts once.
 */
#pragma once

#include "util/process_list.h"

/* A total that only grows, from one process list to the next. */
struct cpu_account {
    uint64_t total_ms;
    uint64_t awaited_ms; /* of processes that are gone, and will show in a parent's count */
};

void cpu_account_update(struct cpu_account *account, const struct process_list *before,
                        const struct process_list *now);

/* Of the live processes and of all that they have reaped. */
uint64_t usage_cpu_ms(const struct step_view *step);
uint64_t usage_disk_bytes(int proc, const struct process_list *processes);

/* From /proc/loadavg. Both are 0 if that cannot be read. */
struct host_load {
    uint64_t threads, latest_pid;
};

struct host_load host_load_read(void);

struct memory_sources {
    int proc;
    int store;    /* anything in the tmpfs of the private folders */
    int segments; /* /proc/sysvipc/shm, as opened inside */
    /* There are no namespaces, and `store` is the `base` of backend/landlock/ipc_objects.h. */
    bool is_on_host;
};

/* Costs milliseconds for each gigabyte, so memory_upper_bound() says when it is worth it. */
uint64_t memory_measure(const struct memory_sources *sources, const struct process_list *processes);

/* Where `is_on_host`: the space in the private folders, with removed files that are still open. */
uint64_t usage_private_bytes(const struct memory_sources *sources,
                             const struct process_list *processes);

/* Figures that are cheap to get, and that grow when memory does. */
struct memory_counters {
    uint64_t resident, faults, shared;
};

struct memory_counters memory_counters_of(const struct process_list *processes);
/* The most that memory can be now, if it was `measured` when the counters were at `then`. */
uint64_t memory_upper_bound(uint64_t measured, struct memory_counters then,
                            struct memory_counters now);
