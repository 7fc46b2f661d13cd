#include "supervisor/limits/poller.h"

#include <sys/sysinfo.h>

enum {
    SHORTEST_MS = 10,
    LONGEST_MS = 500,
    /* How fast one core can fill memory or a disk's cache, and how many are expected to at once. */
    BYTES_A_MS = 2 << 20,
    MOST_FILLERS = 4,
    /* The least pause, in multiples of what a look cost: while the step is busy, and while it is
     * not. */
    BUSY_REST = 10,
    IDLE_REST = 200,
    LIMIT_MEASURE_REST = 2,
    /* What measuring for the peak alone may take: so much at first, and then this part of the time.
     */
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

static uint64_t least(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

/* A measure is taken for the limit as soon as it could be passed, and for the peak when it is
 * cheap. */
static uint64_t watch_memory(struct poller *poller, const struct process_list *processes)
{
    uint64_t limit = poller->limits[LIMIT_MEMORY], age_ms = clock_ms() - poller->measured_ms;
    uint64_t at_most = memory_may_be(poller->memory, poller->measured_signs, poller->signs);
    bool may_be_over = limit && at_most > limit;
    bool may_be_peak =
        at_most > poller->memory_peak + poller->memory_peak / 16 || age_ms >= STALE_MS;
    bool is_affordable =
        poller->all_cost_us < PEAK_ALLOWANCE_US + (clock_ms() - poller->began_ms) * PEAK_US_A_MS;

    if (may_be_over ? age_ms * 1000 < poller->measure_cost_us * LIMIT_MEASURE_REST
                    : !may_be_peak || !is_affordable)
        return limit ? least(at_most, limit) : 0;

    uint64_t began_us = clock_us();
    poller->memory = memory_measure(&poller->sources, processes);
    /* Shares are read one process at a time, so forks and exits meanwhile can swell the sum. */
    if (limit && poller->memory > limit)
        poller->memory = least(poller->memory, memory_measure(&poller->sources, processes));
    poller->measure_cost_us = clock_us() - began_us;
    poller->all_cost_us += poller->measure_cost_us;
    poller->measured_ms = clock_ms();
    poller->measured_signs = poller->signs;
    if (poller->memory > poller->memory_peak)
        poller->memory_peak = poller->memory;
    return poller->memory;
}

/* Returns whether anything has happened since the last look. */
static bool read_usage(struct poller *poller, const struct process_list *before,
                       const struct process_list *now, uint64_t used[LIMIT_KINDS])
{
    struct memory_signs signs = memory_signs_of(now);
    uint64_t cpu_ms = poller->cpu.total_ms, threads = poller->threads;
    bool has_grown =
        signs.faults != poller->signs.faults || signs.resident != poller->signs.resident;

    cpu_account_update(&poller->cpu, before, now);
    poller->signs = signs;
    poller->threads = 0;
    for (size_t i = 0; i < now->count; i++)
        poller->threads += now->items[i].threads;
    used[LIMIT_PROCESSES] = poller->threads;
    if (poller->limits[LIMIT_DISK])
        used[LIMIT_DISK] = poller->orphans_disk + meter_disk_bytes(poller->sources.proc, now);
    return has_grown || cpu_ms != poller->cpu.total_ms || threads != poller->threads;
}

static bool has_vanishing_children(const struct process_list *processes)
{
    for (size_t i = 0; i < processes->count; i++)
        if (processes->items[i].ignores_children)
            return true;
    return false;
}

static uint64_t time_to_reach(uint64_t limit, uint64_t used, uint64_t a_ms)
{
    return limit ? (limit - used) / a_ms : UINT64_MAX;
}

/* No sooner than this could a limit be reached, with every core at work on it. */
static uint64_t safe_pause_ms(const struct poller *poller, const uint64_t used[LIMIT_KINDS],
                              bool is_busy)
{
    const int online = get_nprocs();
    const uint64_t *limits = poller->limits, cores = online > 1 ? online : 1;
    const uint64_t bytes = BYTES_A_MS * least(cores, MOST_FILLERS);
    /* Most steps are short, so the peak is sampled at doubling intervals. */
    uint64_t pause_ms = poller->wants_peak ? least((clock_ms() - poller->began_ms) / 2,
                                                   is_busy ? LONGEST_MS / 5 : LONGEST_MS)
                                           : LONGEST_MS;

    pause_ms = least(pause_ms, time_to_reach(limits[LIMIT_CPU], used[LIMIT_CPU], cores));
    pause_ms = least(pause_ms, time_to_reach(limits[LIMIT_MEMORY], used[LIMIT_MEMORY], bytes));
    pause_ms = least(pause_ms, time_to_reach(limits[LIMIT_DISK], used[LIMIT_DISK], bytes));
    return least(pause_ms,
                 time_to_reach(limits[LIMIT_PROCESSES], used[LIMIT_PROCESSES], 10 * cores));
}

static bool needs_process_list(const struct poller *poller)
{
    const uint64_t *limits = poller->limits;

    return poller->wants_peak || limits[LIMIT_MEMORY] || limits[LIMIT_DISK] ||
           limits[LIMIT_PROCESSES] || (limits[LIMIT_CPU] && !poller->cgroup);
}

static uint64_t available_memory(const struct poller *poller)
{
    char text[256];

    proc_read(poller->sources.proc, ".", "meminfo", text, sizeof text);
    return proc_field(text, "MemAvailable:") * 1024;
}

/* A look costs more the more processes there are. Between two, one figure of the machine's must do.
 */
static bool may_rest(struct poller *poller)
{
    uint64_t now = clock_ms();

    if (now >= poller->rest_until_ms || !poller->limits[LIMIT_MEMORY] ||
        available_memory(poller) + poller->headroom / 2 < poller->available)
        return false;
    loop_after(poller->loop, &poller->timer,
               least(SHORTEST_MS + poller->headroom / 4 / (BYTES_A_MS * MOST_FILLERS),
                     poller->rest_until_ms - now));
    return true;
}

static void look(struct poller *poller)
{
    const struct process_list *before = &poller->process_lists[poller->looks % 2];
    struct process_list *now = &poller->process_lists[++poller->looks % 2];
    uint64_t used[LIMIT_KINDS] = {0}, began_us = clock_us();

    if (needs_process_list(poller) && process_list_of_step(&poller->step, before, now) < 0) {
        poller->reached(poller, LIMIT_KINDS);
        return;
    }
    bool is_busy = read_usage(poller, before, now, used) || !needs_process_list(poller);
    uint64_t cost_us = clock_us() - began_us;
    uint64_t rest_ms =
        is_busy ? cost_us * BUSY_REST / 1000 : least(cost_us * IDLE_REST / 1000, LONGEST_MS);
    used[LIMIT_CPU] = poller->cpu_ms =
        poller->cgroup ? cgroup_cpu_ms(poller->cgroup) : poller->cpu.total_ms;
    if (poller->limits[LIMIT_MEMORY] || poller->wants_peak)
        used[LIMIT_MEMORY] = watch_memory(poller, now);

    for (enum limit_kind kind = 0; kind < LIMIT_KINDS; kind++) {
        if (poller->limits[kind] && used[kind] > poller->limits[kind]) {
            poller->reached(poller, kind);
            return;
        }
    }
    uint64_t pause_ms = safe_pause_ms(poller, used, is_busy);
    /* The time of such children is lost unless they are seen alive. */
    if (poller->limits[LIMIT_CPU] && !poller->cgroup && has_vanishing_children(now))
        pause_ms = 0;
    poller->rest_until_ms = clock_ms() + rest_ms;
    if (poller->limits[LIMIT_MEMORY] && rest_ms > pause_ms) {
        poller->available = available_memory(poller);
        poller->headroom = poller->limits[LIMIT_MEMORY] - poller->memory;
    } else if (rest_ms > pause_ms) {
        pause_ms = rest_ms;
    }
    loop_after(poller->loop, &poller->timer, pause_ms > SHORTEST_MS ? pause_ms : SHORTEST_MS);
}

static void on_timer(struct timer *timer)
{
    struct poller *poller = OWNER_OF(timer, struct poller, timer);

    if (!may_rest(poller))
        look(poller);
}

void poller_start(struct poller *poller)
{
    if (!needs_process_list(poller) && !poller->limits[LIMIT_CPU])
        return;
    poller->began_ms = clock_ms();
    poller->measured_signs = memory_signs_of(&(struct process_list){0});
    poller->timer.expired = on_timer;
    loop_after(poller->loop, &poller->timer, SHORTEST_MS);
}

void poller_stop(struct poller *poller)
{
    loop_cancel(&poller->timer);
    for (size_t i = 0; i < COUNT(poller->process_lists); i++)
        process_list_free(&poller->process_lists[i]);
}
