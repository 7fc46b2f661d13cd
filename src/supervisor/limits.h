/*
 * Watches a running step's limits, and calls back when one is reached: the time by a timer, output
 * and network budgets by their relays' counts, and what no cgroup enforces by polling the sandbox's
 * /proc, more often the nearer a limit is.
 */
#pragma once

#include "executor/protocol.h"
#include "net/dial/egress.h"
#include "supervisor/limits/cgroup.h"
#include "supervisor/limits/output.h"
#include "supervisor/limits/usage.h"
#include "supervisor/outcome.h"

#include <sched.h>

/* The owner fills in the members down to `output`, and zeroes the rest. */
struct limit_watch {
    struct loop *loop;
    const struct policy *policy;
    const struct cgroup *cgroup; /* or NULL */
    bool is_polled[LIMIT_KINDS];
    bool is_of_box[LIMIT_KINDS]; /* left to the box's daemon */
    /* The step's processes cannot be told apart from outside, so its executor reports their use. */
    bool is_reported;
    bool wants_peak; /* of memory, also with no limit */
    /* With LIMIT_KINDS if a limit can no longer be watched, and errno says why. */
    void (*reached)(struct limit_watch *watch, enum limit_kind kind);
    /* For a whole box: lists its processes, in place of `step`. Returns -1 and errno. */
    int (*list)(struct process_list *processes);
    struct step_view step; /* `proc` is -1 until the sandbox is ready */
    uint64_t orphans_disk; /* bytes written by the processes that the executor has reaped */
    struct output output;

    struct timer deadline;
    struct watch output_alarm;
    struct egress *egress;
    uint64_t final_tmp;
    struct poller {
        uint64_t limits[LIMIT_KINDS]; /* those that it is to watch; else 0 */
        struct memory_sources sources;
        struct timer timer;
        struct process_list process_lists[2];
        struct cpu_account cpu;
        uint64_t samples, began_ms, cpu_ms, threads, rest_until_ms, available, headroom;
        uint64_t memory, memory_peak, measured_ms, measure_cost_us, all_cost_us;
        uint64_t reports, reports_seen, sandbox_cpu_ms; /* at the last check that they come */
        uint64_t disk_before;          /* what the sandbox had written as the step began */
        struct host_load sampled_load; /* just before the last sample */
        struct memory_counters measured_counters, counters;
    } poller;
};

/* Once the sandbox is ready. `egress` is NULL where the network's budgets are a box's. */
int limits_watch(struct limit_watch *watch, struct memory_sources sources, struct egress *egress,
                 struct error *error);
/* From a sandbox's handles. */
struct memory_sources memory_sources_of(const int *handles, bool is_on_host);
/* Polls at once. */
void limits_check(struct limit_watch *watch);
/* With the latest figures from the executor. */
void limits_take_report(struct limit_watch *watch, const struct usage *usage);
/* Once the command has ended: of all limits, only the polled ones go on. */
void limits_keep_for_background(struct limit_watch *watch,
                                void (*reached)(struct limit_watch *, enum limit_kind));
/* Once the command has ended, and before the private folders are removed. */
void limits_measure_final_tmp(struct limit_watch *watch);
/* Once the step is gone: leaves nothing in the loop. */
void limits_stop_watching(struct limit_watch *watch);

/*
 * Last of all: completes the outcome's figures. Returns a limit that was passed unnoticed, as when
 * the step ended at once or the kernel killed it; or LIMIT_KINDS.
 */
enum limit_kind limits_settle(struct limit_watch *watch, struct outcome *outcome);

const char *limit_key(enum limit_kind kind);
/* As a profile spells it. */
const char *limit_value_text(enum limit_kind kind, uint64_t value);
/* "time limit 10m reached (raise with --time)" */
const char *limit_reached_text(const struct policy *policy, enum limit_kind kind);
/* Says "WHAT: TEXT", and logs it. `key` is what --result has under `stopped`. */
void limit_announce(const char *what, const char *key, const char *text);
