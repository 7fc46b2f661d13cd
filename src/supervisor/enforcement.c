#include "supervisor/enforcement.h"

#include "supervisor/limits.h"
#include "util/say.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <sys/utsname.h>

enum {
    MOST_PIDS = 4000000,
    CORE = 1000,
    OTHER_STEPS = 4096, /* processes in a box that are not this step's */
};

const char *holder_name(enum holder holder)
{
    static const char *const names[] = {
        [HELD_BY_CEILING] = "rlimit", [HELD_BY_CGROUP] = "cgroup", [HELD_BY_POLLING] = "poll"};

    return names[holder];
}

/* This cannot be probed: on an older kernel the write succeeds too, and changes the host. */
static bool pid_max_is_per_namespace(void)
{
    struct utsname system;
    char *rest;

    if (uname(&system) < 0)
        return false;
    long major = strtol(system.release, &rest, 10);
    return major > 6 || (major == 6 && *rest == '.' && strtol(rest + 1, NULL, 10) >= 14);
}

static void add_rlimit(struct init_job *job, int resource, uint64_t value)
{
    if (value)
        list_push(&job->command.limits, (struct resource_limit){resource, value});
}

/* Returns whether the kernel now holds it. RLIMIT_NPROC does not bind its own uid 0. */
static bool cap_processes(struct init_job *job, uint64_t count)
{
    count = count < MOST_PIDS ? count : MOST_PIDS;
    /* A wall's kernel holds uid 0 too. The host's ceiling then stands behind it. */
    if (job->wall && job->command.spec->real_root && pid_max_is_per_namespace())
        job->root_limits.pids =
            job->wall->host_tasks(count < MOST_PIDS / 8 ? count : MOST_PIDS / 8);
    if (job->wall || !job->command.spec->real_root)
        add_rlimit(job, RLIMIT_NPROC, count + 1); /* init counts too */
    else if (pid_max_is_per_namespace())
        job->root_limits.pids = count;
    else
        return false;
    return true;
}

/* The kernel counts a box's processes together, so its ceiling only stands behind the polling. */
static bool cap_processes_in_box(struct init_job *job, const struct limit *limit)
{
    if (job->command.spec->real_root)
        return false;
    cap_processes(job, limit->value + (limit->origin.is_default ? 0 : OTHER_STEPS));
    return limit->origin.is_default;
}

void enforcement_plan_box(const struct policy *policy, struct init_job *job)
{
    const struct limit *limits = policy->limits;

    job->root_limits.private_bytes = limits[LIMIT_TMP].value;
    if (job->command.spec->real_root && limits[LIMIT_PROCESSES].value)
        cap_processes(job, limits[LIMIT_PROCESSES].value + OTHER_STEPS);
}

static void answer_call(struct policy *policy, enum limit_kind kind, const char *name, int number,
                        int answer)
{
    list_push(&policy->syscalls, (struct syscall_rule){.name = name,
                                                       .number = number,
                                                       .origin = policy->limits[kind].origin,
                                                       .has_answer = true,
                                                       .answer = answer});
}

static int pin_cores(struct policy *policy, struct init_job *job, struct error *error)
{
    unsigned count = (unsigned)((policy->limits[LIMIT_CORES].value + CORE - 1) / CORE);

    job->command.cpus_size = affinity_choose(count, &job->command.cpus);
    if (!job->command.cpus_size)
        return fail_errno(error, "cannot choose the step's cores");
    /* It succeeds and does nothing, since programs that pin their threads die of an error. */
    answer_call(policy, LIMIT_CORES, "sched_setaffinity", SYS_sched_setaffinity, 0);
    if (policy->limits[LIMIT_CORES].value % CORE && policy->enforce != ENFORCE_HARD)
        say("with no cgroup, cores is rounded up to %u (see sbx doctor)", count);
    return 0;
}

/* The default's process limit alone is not worth a cgroup at every start. */
static void make_cgroup(const struct policy *policy, const struct wall *wall,
                        const struct box_client *client, struct enforcement *enforcement)
{
    static const enum limit_kind kinds[] = {LIMIT_MEMORY, LIMIT_CORES, LIMIT_CPU, LIMIT_PROCESSES};
    uint64_t wanted[LIMIT_KINDS] = {0};
    bool is_needed = false;

    for (size_t i = 0; i < COUNT(kinds); i++) {
        const struct limit *limit = &policy->limits[kinds[i]];
        wanted[kinds[i]] = limit->value;
        is_needed |= limit->value && enforcement->holders[kinds[i]] == HELD_BY_POLLING &&
                     (!limit->origin.is_default || policy->enforce == ENFORCE_HARD);
    }
    if (wall)
        wanted[LIMIT_PROCESSES] = 0; /* it would count the wall's own threads */
    pid_t leader = is_needed && client ? box_client_leader_pid(client) : 0;
    if (is_needed && (!client || leader > 0))
        cgroup_create(wanted, leader, &enforcement->cgroup);
    for (enum limit_kind kind = 0; enforcement->cgroup.path && kind < LIMIT_KINDS; kind++)
        if (enforcement->cgroup.enforces[kind])
            enforcement->holders[kind] = HELD_BY_CGROUP;
}

static int refuse_soft_limits(const struct policy *policy, const struct enforcement *enforcement,
                              struct error *error)
{
    for (enum limit_kind kind = 0; kind < LIMIT_KINDS; kind++) {
        bool is_rounded = kind == LIMIT_CORES && enforcement->holders[kind] == HELD_BY_CEILING &&
                          policy->limits[kind].value % CORE;
        if (enforcement->holders[kind] == HELD_BY_POLLING || is_rounded)
            return fail(error,
                        "%s: the %s limit could only be %s, and enforce is hard (%s, or use "
                        "--enforce best)",
                        origin_text(&policy->limits[kind].origin), limit_key(kind),
                        is_rounded ? "rounded up" : "polled",
                        kind == LIMIT_DISK ? "no kernel holds it: lift it with --disk none"
                                           : "`sbx doctor` says how to get a cgroup");
    }
    return 0;
}

int enforcement_plan(struct policy *policy, struct init_job *job, const struct box_client *client,
                     struct enforcement *enforcement, struct error *error)
{
    const struct limit *limits = policy->limits;
    enum holder *holders = enforcement->holders;

    for (enum limit_kind kind = 0; kind < LIMIT_KINDS; kind++) {
        bool has_no_ceiling =
            kind == LIMIT_CPU || kind == LIMIT_MEMORY || kind == LIMIT_DISK || kind == LIMIT_CORES;
        holders[kind] = !limits[kind].value || kind == LIMIT_LIFETIME || kind == LIMIT_ASK
                            ? HELD_NOT
                        : has_no_ceiling ? HELD_BY_POLLING
                                         : HELD_BY_CEILING;
    }
    add_rlimit(job, RLIMIT_NOFILE, limits[LIMIT_OPEN_FILES].value);
    add_rlimit(job, RLIMIT_FSIZE, limits[LIMIT_FILE_SIZE].value);
    job->root_limits.private_bytes = limits[LIMIT_TMP].value;
    if (holders[LIMIT_PROCESSES] && !(client ? cap_processes_in_box(job, &limits[LIMIT_PROCESSES])
                                             : cap_processes(job, limits[LIMIT_PROCESSES].value)))
        holders[LIMIT_PROCESSES] = HELD_BY_POLLING;

    if (client && holders[LIMIT_TMP] && !holders[LIMIT_DISK])
        say("a box keeps its home and /tmp on disk, so tmp limits only /dev/shm and /run (add "
            "--disk to limit the rest)");

    make_cgroup(policy, job->wall, client, enforcement);
    job->cgroup = enforcement->cgroup.path ? enforcement->cgroup.inner : -1;
    if (holders[LIMIT_CORES] == HELD_BY_POLLING) {
        holders[LIMIT_CORES] = HELD_BY_CEILING;
        if (pin_cores(policy, job, error) < 0)
            return -1;
    }
    /* It takes space at once and counts as no write. The C library then writes instead. */
    if (holders[LIMIT_DISK])
        answer_call(policy, LIMIT_DISK, "fallocate", SYS_fallocate, EOPNOTSUPP);
    job->command.reports_usage = holders[LIMIT_DISK];
    return policy->enforce == ENFORCE_HARD ? refuse_soft_limits(policy, enforcement, error) : 0;
}
