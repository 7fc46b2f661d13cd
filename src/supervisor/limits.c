#include "supervisor/limits.h"

#include "policy/setting.h"
#include "util/escape.h"
#include "util/say.h"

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

const char *limit_reached_text(const struct policy *policy, enum limit_kind kind)
{
    enum quantity quantity;
    const struct key *key = key_for(kind, &quantity);
    const struct origin *origin = &policy->limits[kind].origin;
    /* An MCP call's argument can shorten the time, and is then what to raise. */
    const char *means = kind == LIMIT_TIME && origin->file && !origin->line
                            ? origin->file
                            : arena_format("--%s", key->flag);

    return arena_format("%s limit %s reached (raise with %s)", key->name,
                        quantity_format(quantity, policy->limits[kind].value), means);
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

static void poller_reached(struct poller *poller, enum limit_kind kind)
{
    struct limit_watch *watch = OWNER_OF(poller, struct limit_watch, poller);

    watch->reached(watch, kind);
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

static void start_polling(struct limit_watch *watch, const int handles[HANDLES])
{
    const struct enforcement *enforcement = watch->enforcement;
    struct poller *poller = &watch->poller;

    for (enum limit_kind kind = 0; kind < LIMIT_KINDS; kind++)
        if (enforcement->holders[kind] == HELD_BY_POLLING || kind == LIMIT_CPU)
            poller->limits[kind] = watch->policy->limits[kind].value;
    poller->loop = watch->loop;
    poller->step = watch->step;
    poller->cgroup = enforcement->cgroup.path ? &enforcement->cgroup : NULL;
    poller->sources = (struct memory_sources){handles[HANDLE_PROC], handles[HANDLE_GIT_COPIES],
                                              handles[HANDLE_SEGMENTS]};
    poller->reached = poller_reached;
    if (poller->cgroup && cgroup_memory_peak(poller->cgroup))
        poller->wants_peak = false;
    poller_start(poller);
}

int limits_watch(struct limit_watch *watch, const int handles[HANDLES], struct egress *egress,
                 struct error *error)
{
    const struct limit *limits = watch->policy->limits;

    watch->deadline.expired = deadline_passed;
    if (limits[LIMIT_TIME].value)
        loop_after(watch->loop, &watch->deadline, limits[LIMIT_TIME].value);
    start_polling(watch, handles);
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
    watch->poller.wants_peak = false;
    loop_cancel(&watch->deadline);
    loop_watch(watch->loop, &watch->output_alarm, 0);
    for (enum limit_kind kind = 0; kind < LIMIT_KINDS; kind++)
        is_polled |= watch->poller.limits[kind] != 0;
    if (!is_polled)
        poller_stop(&watch->poller);
}

void limits_stop_watching(struct limit_watch *watch)
{
    loop_cancel(&watch->deadline);
    poller_stop(&watch->poller);
    loop_watch(watch->loop, &watch->output_alarm, 0);
    if (watch->egress)
        egress_watch_budget(watch->egress, NULL, NULL);
}

static void raise_to(uint64_t *figure, uint64_t other)
{
    if (other > *figure)
        *figure = other;
}

enum limit_kind limits_settle(struct limit_watch *watch, struct outcome *outcome)
{
    const struct cgroup *cgroup = &watch->enforcement->cgroup;
    const struct limit *limits = watch->policy->limits;
    enum limit_kind kind = watch->egress ? egress_spent_budget(watch->egress) : LIMIT_KINDS;

    raise_to(&outcome->cpu_ms, cgroup->path ? cgroup_cpu_ms(cgroup) : watch->poller.cpu_ms);
    raise_to(&outcome->memory_peak, watch->poller.memory_peak);
    if (cgroup->path && cgroup_memory_peak(cgroup))
        outcome->memory_peak = cgroup_memory_peak(cgroup);

    if (cgroup->path && cgroup->holds[LIMIT_MEMORY] && cgroup_ran_out_of_memory(cgroup))
        return LIMIT_MEMORY;
    if (kind != LIMIT_KINDS)
        return kind;
    if (output_is_over())
        return LIMIT_OUTPUT;
    /* So that the verdict on a short step does not depend on when it was last looked at. */
    if (limits[LIMIT_DISK].value && watch->poller.orphans_disk > limits[LIMIT_DISK].value)
        return LIMIT_DISK;
    return limits[LIMIT_CPU].value && outcome->cpu_ms > limits[LIMIT_CPU].value ? LIMIT_CPU : kind;
}
