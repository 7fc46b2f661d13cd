/* Watches the limits that the kernel does not hold, looking more often the nearer one is. */
#pragma once

#include "supervisor/limits/cgroup.h"
#include "supervisor/limits/memory.h"
#include "util/loop.h"

struct poller {
    struct loop *loop;
    uint64_t limits[LIMIT_KINDS]; /* those that it is to watch; else 0 */
    bool wants_peak;
    const struct cgroup *cgroup; /* that counts CPU time, or NULL */
    struct step_view step;
    struct memory_sources sources;
    /* With LIMIT_KINDS if it can no longer see the step, and errno says why. */
    void (*reached)(struct poller *poller, enum limit_kind kind);

    uint64_t orphans_disk; /* init's count, which the supervisor fills in */
    uint64_t cpu_ms, memory_peak;

    struct timer timer;
    struct process_list process_lists[2];
    struct cpu_account cpu;
    uint64_t looks, began_ms, threads, memory, measured_ms, measure_cost_us, all_cost_us;
    uint64_t rest_until_ms, available, headroom;
    struct memory_signs measured_signs, signs;
};

void poller_start(struct poller *poller);
void poller_stop(struct poller *poller);
