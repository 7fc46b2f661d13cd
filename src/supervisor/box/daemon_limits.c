/*
 * A box's own limits on memory, processes, cores and CPU time, over all of its processes. One
 * cgroup holds the whole sandbox where the user may have one, and the rest is polled as it is for a
 * step. A box is one domain of trust, so no process is singled out: an overrun ends them all.
 */
#include "supervisor/box/daemon_state.h"

#include "policy/setting.h"
#include "supervisor/box/protocol.h"
#include "supervisor/limits.h"
#include "util/say.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>

enum {
    COUNT_PERIOD_MS = 250, /* of the processes on a kernel of its own */
};

static struct services *const services = &box_daemon.services;
static struct sandbox *const sandbox = &box_daemon.services.sandbox;
static struct box_enforcement *const plan = &box_daemon.enforcement;

static struct policy polled; /* only its limits */
static struct limit_watch watch;
static struct timer next_count;
static uint64_t departed_cpu_ms; /* with no namespaces: of the steps that have left */
static bool is_watching, has_stopped;

void daemon_stop_at_limit(enum limit_kind kind, const char *cure)
{
    const struct box_note note = {
        NOTE_STOPPED,
        .texts = {
            limit_key(kind),
            arena_format("%s limit %s of box %s reached, and all its processes were killed (%s)",
                         limit_key(kind), limit_value_text(kind, plan->limits.values[kind]),
                         box_daemon.box->name, cure ?: "create a box with a higher one")}};

    if (!has_stopped && !requests_tell(&note))
        limit_announce("stopped", note.texts[0], note.texts[1]);
    has_stopped = true;
    daemon_stop(SIGKILL);
}

static void limit_reached(struct limit_watch *limits, enum limit_kind kind)
{
    ARENA_SCOPE;

    (void)limits;
    if (kind != LIMIT_KINDS) {
        daemon_stop_at_limit(kind, NULL);
        return;
    }
    say_error("the box ended, since its limits can no longer be watched: %s", strerror(errno));
    daemon_stop(SIGKILL);
}

/* ---- Its processes ---- */

static void note_cpu_of_steps(struct process_list *list)
{
    each_caller (caller) {
        uint64_t cpu_ms = 0;
        list_each (process, list)
            process->is_marked = caller->session && process->pid == caller->tree.executor.pid;
        process_list_spread_marks(list);
        list_each (process, list)
            cpu_ms += process->is_marked ? process->own_ms + process->children_ms : 0;
        caller->cpu_ms = MAX(caller->cpu_ms, cpu_ms);
    }
}

/* No first process reaps the steps of such a box and keeps their time, so one is made up. */
static int list_apart(struct process_list *list)
{
    if (apart_list(list) < 0)
        return -1;
    note_cpu_of_steps(list);
    struct process *items = reallocarray(list->items, list->count + 1, sizeof *items);
    if (!items)
        return -1;
    memmove(items + 1, items, list->count * sizeof *items);
    items[0] = (struct process){.pid = 1, .children_ms = departed_cpu_ms, .is_executor = true};
    *list = (struct process_list){items, list->count + 1, list->count + 1};
    return 0;
}

int daemon_list_all(struct process_list *list)
{
    const struct step_view whole = {sandbox->handles[HANDLE_PROC], 1};
    ARENA_SCOPE;

    if ((daemon_steps_are_apart() ? list_apart(list) : process_list_of_step(&whole, NULL, list)) <
        0)
        return -1;
    /* Executors are sbx's own. So is the X server, but a step can make that allocate. */
    list_each (process, list) {
        process->is_executor |= process->parent == 1 && !sandbox->spec->has_display;
        process->threads = process->parent > 1 ? process->threads : 0;
    }
    return 0;
}

static struct memory_sources memory_sources(void)
{
    return memory_sources_of(sandbox->handles, daemon_steps_are_apart());
}

/* The host's /proc shows the threads of gVisor, and not the processes in it. */
static void count_inside(struct timer *timer)
{
    struct error error;
    ARENA_SCOPE;
    const int count = sandbox->backend->count_processes(sandbox, &error);

    if (count < 0)
        limit_reached(&watch, LIMIT_KINDS);
    else if ((uint64_t)count > plan->limits.values[LIMIT_PROCESSES])
        limit_reached(&watch, LIMIT_PROCESSES);
    else
        loop_after(&box_daemon.loop, timer, COUNT_PERIOD_MS);
}

/* ---- Its life ---- */

int daemon_watch_limits(struct error *error)
{
    const bool counts_inside = sandbox->backend->has_own_kernel && plan->by[LIMIT_PROCESSES];

    watch = (struct limit_watch){.loop = &box_daemon.loop,
                                 .policy = &polled,
                                 .cgroup = box_daemon.cgroup.path ? &box_daemon.cgroup : NULL,
                                 .reached = limit_reached,
                                 .list = daemon_list_all,
                                 .output = OUTPUT_UNDIVERTED};
    polled.limits[LIMIT_CPU].value = plan->limits.values[LIMIT_CPU];
    polled.limits[LIMIT_MEMORY].value = plan->limits.values[LIMIT_MEMORY];
    polled.limits[LIMIT_PROCESSES].value = counts_inside ? 0 : plan->limits.values[LIMIT_PROCESSES];
    for (enum limit_kind kind = 0; kind < LIMIT_KINDS; kind++)
        watch.is_polled[kind] = plan->by[kind] == ENFORCED_BY_POLLING;
    next_count.expired = count_inside;
    if (counts_inside)
        loop_after(&box_daemon.loop, &next_count, COUNT_PERIOD_MS);
    box_daemon.usage = box_usage_read(box_daemon.box);
    is_watching = true;
    quota_watch();
    return limits_watch(&watch, memory_sources(), NULL, error);
}

bool daemon_ran_out_of_memory(void)
{
    if (plan->by[LIMIT_MEMORY] != ENFORCED_BY_CGROUP ||
        !cgroup_ran_out_of_memory(&box_daemon.cgroup))
        return false;
    daemon_stop_at_limit(LIMIT_MEMORY, NULL);
    return true;
}

void daemon_count_departure(struct caller *caller, uint64_t cpu_ms)
{
    departed_cpu_ms += MAX(caller->cpu_ms, cpu_ms);
    caller->cpu_ms = 0;
}

void daemon_check_limits(void)
{
    if (!daemon_ran_out_of_memory() && plan->limits.values[LIMIT_CPU] && !box_daemon.loop.done)
        limits_check(&watch);
}

void daemon_unwatch_limits(void)
{
    if (!is_watching)
        return;
    daemon_ran_out_of_memory();
    loop_cancel(&next_count);
    limits_stop_watching(&watch);
    quota_unwatch();
}

static uint64_t cpu_ms_beside(uint64_t counted_ms)
{
    return box_daemon.cgroup.path ? cgroup_cpu_ms(&box_daemon.cgroup)
                                  : MAX(counted_ms, watch.poller.cpu_ms);
}

void daemon_settle_limits(void)
{
    const struct traffic_share *traffic = egress_totals(services->egress);
    struct box_usage *usage = &box_daemon.usage;

    if (is_watching) {
        each_caller (caller)
            daemon_count_departure(caller, 0);
        usage->cpu_ms += cpu_ms_beside(daemon_steps_are_apart() ? departed_cpu_ms
                                                                : sandbox->control.usage.cpu_ms);
        usage->uploaded += traffic->bytes[UPLOAD];
        usage->downloaded += traffic->bytes[DOWNLOAD];
        quota_settle();
        box_usage_write(box_daemon.box, usage);
    }
}

int daemon_report_usage(struct caller *asker, struct error *error)
{
    const struct memory_sources sources = memory_sources();
    const struct policy *network = egress_policy(services->egress);
    struct live_usage usage = {*plan, .is_paused = box_daemon.is_paused,
                               .disk = box_daemon.usage.disk.bytes};
    struct cpu_account cpu = {0};
    struct traffic_share share = {0};
    PROCESS_LIST(list);
    BUFFER(out, sizeof usage);

    if (daemon_list_all(&list) < 0)
        return fail_errno(error, "cannot list the processes of box %s", box_daemon.box->name);
    const int inside =
        sandbox->backend->has_own_kernel ? sandbox->backend->count_processes(sandbox, error) : 0;
    if (inside < 0)
        return fail_within(error, "box %s ", box_daemon.box->name);
    usage.processes = (uint64_t)inside;
    list_each (process, &list)
        usage.processes += sandbox->backend->has_own_kernel ? 0 : process->threads;
    usage.memory = memory_measure(&sources, &list);
    cpu_account_update(&cpu, &(struct process_list){0}, &list);
    usage.cpu_ms = cpu_ms_beside(cpu.total_ms);
    /* That brings the totals up to date. */
    traffic_share_begin(egress_traffic(services->egress), &share);
    traffic_share_end(egress_traffic(services->egress), &share);
    usage.uploaded = egress_totals(services->egress)->bytes[UPLOAD];
    usage.downloaded = egress_totals(services->egress)->bytes[DOWNLOAD];
    usage.enforcement.limits.values[LIMIT_UPLOAD] = network->limits[LIMIT_UPLOAD].value;
    usage.enforcement.limits.values[LIMIT_DOWNLOAD] = network->limits[LIMIT_DOWNLOAD].value;
    usage.before = box_daemon.usage;
    pack_value(&out, usage);
    if (connection_send_pack(&asker->connection, NOTE_USAGE, &out, NULL) < 0)
        return fail_errno(error, "box %s cannot answer", box_daemon.box->name);
    return 0;
}
