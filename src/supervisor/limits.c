#include "supervisor/limits.h"

#include "backend/backend.h"
#include "policy/setting.h"
#include "util/escape.h"
#include "util/remedy.h"
#include "util/say.h"

#include <errno.h>
#include <sys/param.h>
#include <sys/sysinfo.h>
#include <unistd.h>

enum {
    SHORTEST_MS = 10,
    LONGEST_MS = 500,
    COUNT_PAUSE_MS = 100, /* the least while the host's count is enough, and before the first */
    MOST_UNREPORTED_CPU_MS = 5000,
    /* How fast one core can fill memory or a disk's cache, and how many are expected to at once. */
    BYTES_A_MS = 2 << 20,
    MOST_FILLERS = 4,
    /* The least pause for a busy and for an idle step, in multiples of what a sample cost. */
    BUSY_REST = 10,
    IDLE_REST = 200,
    LIMIT_MEASURE_REST = 2,
    /* Measuring for the peak alone may take so much at first, and then this part of the time. */
    PEAK_ALLOWANCE_US = 50000,
    PEAK_US_A_MS = 3,
    STALE_MS = 10000,
};

static uint64_t clock_us(void)
{
    struct timespec now;

    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (uint64_t)now.tv_sec * 1000000 + (uint64_t)now.tv_nsec / 1000;
}

/* Measures as soon as the limit could be passed, and for the peak when that is cheap. */
static uint64_t watch_memory(struct poller *poller, const struct process_list *processes)
{
    uint64_t limit = poller->limits[LIMIT_MEMORY], age_ms = clock_ms() - poller->measured_ms;
    uint64_t at_most =
        memory_upper_bound(poller->memory, poller->measured_counters, poller->counters);
    bool may_be_over = limit && at_most > limit;
    bool may_be_peak =
        at_most > poller->memory_peak + poller->memory_peak / 16 || age_ms >= STALE_MS;
    bool is_affordable =
        poller->all_cost_us < PEAK_ALLOWANCE_US + (clock_ms() - poller->began_ms) * PEAK_US_A_MS;

    if (may_be_over ? age_ms * 1000 < poller->measure_cost_us * LIMIT_MEASURE_REST
                    : !may_be_peak || !is_affordable)
        return limit ? MIN(at_most, limit) : 0;

    uint64_t began_us = clock_us();
    poller->memory = memory_measure(&poller->sources, processes);
    /* Shares are read one process at a time, so forks and exits meanwhile can swell the sum. */
    if (limit && poller->memory > limit) {
        const uint64_t again = memory_measure(&poller->sources, processes);
        poller->memory = MIN(poller->memory, again);
    }
    poller->measure_cost_us = clock_us() - began_us;
    poller->all_cost_us += poller->measure_cost_us;
    poller->measured_ms = clock_ms();
    poller->measured_counters = poller->counters;
    poller->memory_peak = MAX(poller->memory_peak, poller->memory);
    return poller->memory;
}

/* Returns whether anything has happened since the last sample. */
static bool read_usage(struct limit_watch *watch, const struct process_list *before,
                       const struct process_list *now, uint64_t used[LIMIT_KINDS])
{
    struct poller *poller = &watch->poller;
    struct memory_counters counters = memory_counters_of(now);
    uint64_t cpu_ms = poller->cpu.total_ms, threads = poller->threads;
    bool has_grown = counters.faults != poller->counters.faults ||
                     counters.resident != poller->counters.resident;

    cpu_account_update(&poller->cpu, before, now);
    poller->counters = counters;
    poller->threads = 0;
    list_each (process, now)
        poller->threads += process->threads;
    used[LIMIT_PROCESSES] = poller->threads;
    if (poller->limits[LIMIT_DISK])
        used[LIMIT_DISK] = watch->orphans_disk + usage_disk_bytes(poller->sources.proc, now);
    if (poller->limits[LIMIT_TMP])
        used[LIMIT_TMP] = usage_private_bytes(&poller->sources, now);
    return has_grown || cpu_ms != poller->cpu.total_ms || threads != poller->threads;
}

static bool has_vanishing_children(const struct process_list *processes)
{
    list_each (process, processes)
        if (process->ignores_children)
            return true;
    return false;
}

/* No sooner than this could a limit be reached, with every core at work on it. */
static uint64_t safe_pause_ms(const struct limit_watch *watch, const uint64_t used[LIMIT_KINDS],
                              bool is_busy)
{
    const struct poller *poller = &watch->poller;
    const int online = get_nprocs();
    const uint64_t cores = MAX(online, 1), bytes = BYTES_A_MS * MIN(cores, MOST_FILLERS);
    const uint64_t a_ms[LIMIT_KINDS] = {[LIMIT_CPU] = cores,
                                        [LIMIT_MEMORY] = bytes,
                                        [LIMIT_DISK] = bytes,
                                        [LIMIT_TMP] = bytes,
                                        [LIMIT_PROCESSES] = 10 * cores};
    const uint64_t age_ms = clock_ms() - poller->began_ms;
    uint64_t pause_ms = LONGEST_MS;

    /* Most steps are short, so the peak is sampled at doubling intervals. */
    if (watch->wants_peak)
        pause_ms = MIN(age_ms / 2, is_busy ? LONGEST_MS / 5 : LONGEST_MS);
    for (enum limit_kind kind = 0; kind < LIMIT_KINDS; kind++)
        if (poller->limits[kind] && a_ms[kind])
            pause_ms = MIN(pause_ms, (poller->limits[kind] - used[kind]) / a_ms[kind]);
    return pause_ms;
}

static bool needs_process_list(const struct limit_watch *watch)
{
    const uint64_t *limits = watch->poller.limits;

    return watch->wants_peak || limits[LIMIT_MEMORY] || limits[LIMIT_DISK] || limits[LIMIT_TMP] ||
           limits[LIMIT_PROCESSES] || (limits[LIMIT_CPU] && !watch->cgroup);
}

static uint64_t available_memory(const struct poller *poller)
{
    char text[256];

    proc_read(poller->sources.proc, ".", "meminfo", text, sizeof text);
    return proc_field(text, "MemAvailable:") * 1024;
}

/* Sampling many processes is slow, so between samples only the machine's free memory is read. */
static bool may_rest(struct limit_watch *watch)
{
    struct poller *poller = &watch->poller;
    uint64_t now = clock_ms();

    if (now >= poller->rest_until_ms || !poller->limits[LIMIT_MEMORY] ||
        available_memory(poller) + poller->headroom / 2 < poller->available)
        return false;
    loop_after(watch->loop, &poller->timer,
               MIN(SHORTEST_MS + poller->headroom / 4 / (BYTES_A_MS * MOST_FILLERS),
                   poller->rest_until_ms - now));
    return true;
}

/* Returns whether a limit has been passed. */
static bool report_excess(struct limit_watch *watch, const uint64_t used[LIMIT_KINDS])
{
    for (enum limit_kind kind = 0; kind < LIMIT_KINDS; kind++) {
        if (watch->poller.limits[kind] && used[kind] > watch->poller.limits[kind]) {
            watch->reached(watch, kind);
            return true;
        }
    }
    return false;
}

void limits_check(struct limit_watch *watch)
{
    struct poller *poller = &watch->poller;
    const struct process_list *before = &poller->process_lists[poller->samples % 2];
    struct process_list *now = &poller->process_lists[++poller->samples % 2];
    uint64_t used[LIMIT_KINDS] = {0}, began_us = clock_us();

    if (needs_process_list(watch) &&
        (watch->list ? watch->list(now) : process_list_of_step(&watch->step, before, now)) < 0) {
        watch->reached(watch, LIMIT_KINDS);
        return;
    }
    bool is_busy = read_usage(watch, before, now, used) || !needs_process_list(watch);
    uint64_t cost_us = clock_us() - began_us;
    uint64_t rest_ms =
        is_busy ? cost_us * BUSY_REST / 1000 : MIN(cost_us * IDLE_REST / 1000, LONGEST_MS);
    used[LIMIT_CPU] = poller->cpu_ms =
        watch->cgroup ? cgroup_cpu_ms(watch->cgroup) : poller->cpu.total_ms;
    if (poller->limits[LIMIT_MEMORY] || watch->wants_peak)
        used[LIMIT_MEMORY] = watch_memory(poller, now);

    if (report_excess(watch, used))
        return;
    uint64_t pause_ms = safe_pause_ms(watch, used, is_busy);
    /* The time of such children is lost unless they are seen alive. */
    if (poller->limits[LIMIT_CPU] && !watch->cgroup && has_vanishing_children(now))
        pause_ms = 0;
    poller->rest_until_ms = clock_ms() + rest_ms;
    if (poller->limits[LIMIT_MEMORY] && rest_ms > pause_ms) {
        poller->available = available_memory(poller);
        poller->headroom = poller->limits[LIMIT_MEMORY] - poller->memory;
    } else if (rest_ms > pause_ms) {
        pause_ms = rest_ms;
    }
    loop_after(watch->loop, &poller->timer, MAX(pause_ms, SHORTEST_MS));
}

/* Whether /proc is the host's, and is listed only to count the step's processes. */
static bool only_counts_on_host(const struct limit_watch *watch)
{
    const uint64_t *limits = watch->poller.limits;

    return watch->poller.sources.is_on_host && !watch->wants_peak && !limits[LIMIT_MEMORY] &&
           !limits[LIMIT_DISK] && !limits[LIMIT_TMP] && !limits[LIMIT_CPU];
}

/* A step has no more threads than the host, and gains no more than the host gives out pids. */
static bool may_skip_count(struct limit_watch *watch)
{
    struct poller *poller = &watch->poller;
    const struct host_load now = host_load_read(), then = poller->sampled_load;
    uint64_t at_most[LIMIT_KINDS] = {[LIMIT_PROCESSES] = now.threads};

    if (then.latest_pid && now.latest_pid >= then.latest_pid)
        at_most[LIMIT_PROCESSES] =
            MIN(now.threads, poller->threads + now.latest_pid - then.latest_pid);
    if (!now.threads || at_most[LIMIT_PROCESSES] > poller->limits[LIMIT_PROCESSES]) {
        poller->sampled_load = now;
        return false;
    }
    loop_after(watch->loop, &poller->timer,
               MAX(safe_pause_ms(watch, at_most, true), COUNT_PAUSE_MS));
    return true;
}

static void on_timer(struct timer *timer)
{
    struct limit_watch *watch = OWNER_OF(timer, struct limit_watch, poller.timer);

    if (only_counts_on_host(watch) && may_skip_count(watch))
        return;
    if (!may_rest(watch))
        limits_check(watch);
}

static const struct key *key_for(enum limit_kind kind, enum quantity *quantity)
{
    const struct key *key = keys;

    while (!setting_is_limit(key, quantity) || key->variant != kind)
        key++;
    return key;
}

const char *limit_key(enum limit_kind kind)
{
    enum quantity quantity;

    return key_for(kind, &quantity)->name;
}

const char *limit_value_text(enum limit_kind kind, uint64_t value)
{
    enum quantity quantity;

    key_for(kind, &quantity);
    return quantity_format(quantity, value);
}

const char *limit_reached_text(const struct policy *policy, enum limit_kind kind)
{
    enum quantity quantity;
    const struct key *key = key_for(kind, &quantity);
    const struct origin *origin = &policy->limits[kind].origin;
    /* An MCP call's argument can shorten the time, and is then what to raise. */
    const char *means = kind == LIMIT_TIME && origin->file && !origin->line
                            ? origin->file
                            : arena_format("--%s", key->flag);
    const char *cure = arena_format("raise with %s", means);

    /* `sbx policy allow` does not change the network's limits. */
    if (remedy_profile() && strcmp(key->section, "network") == 0)
        cure = arena_format("ask the user to raise `%s` in %s", key->name, remedy_profile());
    else if (remedy_profile())
        cure = remedy_flag(arena_format("--%s %s", key->flag, key->argument));
    return arena_format("%s limit %s reached (%s)", key->name,
                        quantity_format(quantity, policy->limits[kind].value), cure);
}

void limit_announce(const char *what, const char *key, const char *text)
{
    say_error("%s: %s", what, text);
    audit_event(AUDIT_VITAL, "limit",
                json_pack("{ss so}", "limit", key, "text", escape_json(text)));
}

static void deadline_passed(struct timer *timer)
{
    struct limit_watch *watch = OWNER_OF(timer, struct limit_watch, deadline);

    watch->reached(watch, LIMIT_TIME);
}

static void output_passed(struct watch *alarm, uint32_t events)
{
    struct limit_watch *watch = OWNER_OF(alarm, struct limit_watch, output_alarm);

    (void)events;
    loop_watch(watch->loop, alarm, 0);
    watch->reached(watch, LIMIT_OUTPUT);
}

static void budget_spent(void *context, enum limit_kind kind)
{
    struct limit_watch *watch = context;

    watch->reached(watch, kind);
}

/* Only the host knows what reaches a disk, and only for the sandbox as a whole. */
static uint64_t sandbox_disk_bytes(const struct limit_watch *watch)
{
    PROCESS_LIST(processes);

    if (watch->poller.limits[LIMIT_DISK])
        process_list_of_step(&watch->step, NULL, &processes);
    return usage_disk_bytes(watch->step.proc, &processes);
}

void limits_take_report(struct limit_watch *watch, const struct usage *usage)
{
    struct poller *poller = &watch->poller;

    watch->orphans_disk = usage->disk_bytes;
    if (!watch->is_reported)
        return;
    const uint64_t used[LIMIT_KINDS] = {
        [LIMIT_CPU] = usage->cpu_ms,
        [LIMIT_MEMORY] = usage->memory,
        [LIMIT_PROCESSES] = usage->threads,
        [LIMIT_DISK] = MAX(sandbox_disk_bytes(watch), poller->disk_before) - poller->disk_before};
    poller->reports++;
    poller->cpu_ms = usage->cpu_ms;
    poller->memory_peak = MAX(usage->memory, poller->memory_peak);
    report_excess(watch, used);
}

/* A paused box sends no reports either, so only silence from a sandbox that is at work counts. */
static void check_reports(struct timer *timer)
{
    struct limit_watch *watch = OWNER_OF(timer, struct limit_watch, poller.timer);
    struct poller *poller = &watch->poller;
    const uint64_t cpu_ms = usage_cpu_ms(&watch->step);

    if (poller->reports != poller->reports_seen || !poller->sandbox_cpu_ms)
        poller->sandbox_cpu_ms = cpu_ms;
    poller->reports_seen = poller->reports;
    errno = ETIMEDOUT;
    if (cpu_ms > poller->sandbox_cpu_ms + MOST_UNREPORTED_CPU_MS)
        watch->reached(watch, LIMIT_KINDS);
    else
        loop_after(watch->loop, timer, LONGEST_MS);
}

static void start_polling(struct limit_watch *watch)
{
    struct poller *poller = &watch->poller;

    for (enum limit_kind kind = 0; kind < LIMIT_KINDS; kind++)
        if (watch->is_polled[kind] || (kind == LIMIT_CPU && !watch->is_of_box[kind]))
            poller->limits[kind] = watch->policy->limits[kind].value;
    if (watch->cgroup && cgroup_memory_peak(watch->cgroup))
        watch->wants_peak = false;
    if (!needs_process_list(watch) && !poller->limits[LIMIT_CPU])
        return;
    poller->began_ms = clock_ms();
    poller->disk_before = watch->is_reported ? sandbox_disk_bytes(watch) : 0;
    poller->measured_counters = memory_counters_of(&(struct process_list){0});
    poller->timer.expired = watch->is_reported ? check_reports : on_timer;
    loop_after(watch->loop, &poller->timer,
               only_counts_on_host(watch) ? COUNT_PAUSE_MS : SHORTEST_MS);
}

static void stop_polling(struct poller *poller)
{
    loop_cancel(&poller->timer);
    for (size_t i = 0; i < COUNT(poller->process_lists); i++)
        process_list_free(&poller->process_lists[i]);
}

struct memory_sources memory_sources_of(const int *handles, bool is_on_host)
{
    return (struct memory_sources){handles[HANDLE_PROC],
                                   handles[is_on_host ? HANDLE_PRIVATE_TMPFS : HANDLE_GIT_COPIES],
                                   handles[HANDLE_SEGMENTS], is_on_host};
}

int limits_watch(struct limit_watch *watch, struct memory_sources sources, struct egress *egress,
                 struct error *error)
{
    const struct limit *limits = watch->policy->limits;

    watch->deadline.expired = deadline_passed;
    if (limits[LIMIT_TIME].value)
        loop_after(watch->loop, &watch->deadline, limits[LIMIT_TIME].value);
    watch->poller.sources = sources;
    start_polling(watch);
    watch->output_alarm = (struct watch){.fd = watch->output.alarm, .ready = output_passed};
    if (limits[LIMIT_OUTPUT].value && loop_watch(watch->loop, &watch->output_alarm, EPOLLIN) < 0)
        return fail_errno(error, "cannot watch the step's output");
    watch->egress = egress;
    if (egress)
        egress_watch_budget(egress, budget_spent, watch);
    return 0;
}

void limits_keep_for_background(struct limit_watch *watch,
                                void (*reached)(struct limit_watch *, enum limit_kind))
{
    bool is_polled = false;

    watch->reached = reached;
    watch->wants_peak = false;
    loop_cancel(&watch->deadline);
    loop_watch(watch->loop, &watch->output_alarm, 0);
    for (enum limit_kind kind = 0; kind < LIMIT_KINDS; kind++)
        is_polled |= watch->poller.limits[kind] != 0;
    if (!is_polled)
        stop_polling(&watch->poller);
}

void limits_measure_final_tmp(struct limit_watch *watch)
{
    if (watch->poller.limits[LIMIT_TMP])
        watch->final_tmp = usage_private_bytes(&watch->poller.sources, &(struct process_list){0});
}

void limits_stop_watching(struct limit_watch *watch)
{
    loop_cancel(&watch->deadline);
    stop_polling(&watch->poller);
    loop_watch(watch->loop, &watch->output_alarm, 0);
    if (watch->egress)
        egress_watch_budget(watch->egress, NULL, NULL);
}

enum limit_kind limits_settle(struct limit_watch *watch, struct outcome *outcome)
{
    const struct cgroup *cgroup = watch->cgroup;
    const struct limit *limits = watch->policy->limits;
    enum limit_kind kind = watch->egress ? egress_spent_budget(watch->egress) : LIMIT_KINDS;
    const uint64_t cpu_ms = cgroup ? cgroup_cpu_ms(cgroup) : watch->poller.cpu_ms;
    const uint64_t counted_peak = cgroup ? cgroup_memory_peak(cgroup) : 0;

    outcome->cpu_ms = MAX(outcome->cpu_ms, cpu_ms);
    outcome->memory_peak = counted_peak ?: MAX(outcome->memory_peak, watch->poller.memory_peak);
    if (cgroup && cgroup->enforces[LIMIT_MEMORY] && cgroup_ran_out_of_memory(cgroup))
        return LIMIT_MEMORY;
    if (kind != LIMIT_KINDS)
        return kind;
    if (output_is_over())
        return LIMIT_OUTPUT;
    /* So that the verdict on a short step does not depend on when it was last sampled. */
    if (!watch->is_of_box[LIMIT_DISK] && limits[LIMIT_DISK].value &&
        watch->orphans_disk > limits[LIMIT_DISK].value)
        return LIMIT_DISK;
    if (watch->final_tmp > limits[LIMIT_TMP].value)
        return LIMIT_TMP;
    return limits[LIMIT_CPU].value && outcome->cpu_ms > limits[LIMIT_CPU].value ? LIMIT_CPU : kind;
}
