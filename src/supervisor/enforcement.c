#include "supervisor/enforcement.h"

#include "supervisor/limits.h"
#include "supervisor/supervisor.h"
#include "util/say.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/syscall.h>
#include <sys/utsname.h>

enum {
    MOST_PIDS = 4000000,
    MOST_CPUS = 8192,
    CORE = 1000,
    OTHER_STEPS = 4096, /* processes in a box that are not this step's */
};

const char *enforcer_name(enum enforcer enforcer)
{
    static const char *const names[] = {[ENFORCED_BY_CEILING] = "rlimit",
                                        [ENFORCED_BY_CGROUP] = "cgroup",
                                        [ENFORCED_BY_POLLING] = "poll"};

    return names[enforcer];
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

static struct sandbox_limits limit_sandbox(const struct policy *policy, const struct spec *spec,
                                           uint64_t more_processes)
{
    const uint64_t processes = policy->limits[LIMIT_PROCESSES].value;

    return (struct sandbox_limits){
        .private_bytes = policy->limits[LIMIT_TMP].value,
        .processes = processes ? MIN(processes + more_processes, MOST_PIDS) : 0,
        /* RLIMIT_NPROC does not bind the host kernel's uid 0. */
        .caps_pids = processes && spec->real_root && pid_max_is_per_namespace(),
        .cgroup = -1,
    };
}

static unsigned whole_cores(uint64_t thousandths)
{
    return (unsigned)((thousandths + CORE - 1) / CORE);
}

/* For `cores` without a cgroup: some of the caller's CPUs, different from run to run. */
static int choose_cores(const struct policy *policy, struct sandbox_limits *limits,
                        struct error *error)
{
    const unsigned count = whole_cores(policy->limits[LIMIT_CORES].value);
    const size_t size = limits->cpus_size = CPU_ALLOC_SIZE(MOST_CPUS);
    cpu_set_t *set = limits->cpus = arena_alloc(size);

    if (sched_getaffinity(0, size, set) < 0)
        return fail_errno(error, "cannot choose the step's cores");
    unsigned all = CPU_COUNT_S(size, set), first = (unsigned)getpid() * 2654435761U / 65536 % all;
    for (unsigned cpu = 0, rank = 0; cpu < MOST_CPUS; cpu++)
        if (CPU_ISSET_S(cpu, size, set) && (rank++ + first) % all >= count)
            CPU_CLR_S(cpu, size, set);
    return 0;
}

int enforcement_plan_box(const struct policy *policy, const struct spec *spec,
                         struct sandbox_limits *limits, struct error *error)
{
    *limits = limit_sandbox(policy, spec, OTHER_STEPS);
    if (policy->limits[LIMIT_CORES].value && backends[policy->isolation]->has_own_kernel)
        return choose_cores(policy, limits, error);
    return 0;
}

static void add_rlimit(struct exec_spec *exec, int resource, uint64_t value)
{
    if (value)
        list_push(&exec->limits, (struct exec_limit){resource, value});
}

/* Returns whether the kernel now enforces it. */
static bool cap_processes(struct step *step)
{
    const struct limit *limit = &step->policy->limits[LIMIT_PROCESSES];
    /* The kernel counts a box's processes together, so its ceiling only stands behind polling. */
    const bool is_shared = step->box && !limit->origin.is_default;

    /* With no user namespace it counts all of the user's, so the same holds. */
    if (step->spec->private_root) {
        const uint64_t others = host_load_read().threads;
        if (others)
            add_rlimit(&step->exec, RLIMIT_NPROC,
                       MIN(limit->value, MOST_PIDS) + others + OTHER_STEPS);
        return false;
    }
    if (step->spec->real_root && !step->backend->has_own_kernel)
        return !step->box && step->enforcement.sandbox.caps_pids;
    /* The executor counts too. */
    add_rlimit(&step->exec, RLIMIT_NPROC,
               MIN(limit->value + (is_shared ? OTHER_STEPS : 0), MOST_PIDS) + 1);
    return !is_shared;
}

static void answer_call(struct enforcement *enforcement, const char *name, int number, int answer)
{
    list_push(&enforcement->syscalls,
              (struct syscall_rule){
                  .name = name, .number = number, .has_answer = true, .answer = answer});
}

/* The host can keep another kernel to some cores only as a whole, and so a box only as it starts.
 */
static int pin_cores(struct step *step, struct error *error)
{
    const struct policy *policy = step->policy;
    struct enforcement *enforcement = &step->enforcement;
    const unsigned count = whole_cores(policy->limits[LIMIT_CORES].value);
    const bool has_own_kernel = step->backend->has_own_kernel;

    if (has_own_kernel && step->box && whole_cores(step->box->welcome.cores ?: UINT32_MAX) > count)
        return fail(
            error,
            "%s: box %s is live with more cores, and isolation = %s can limit them only for "
            "a whole box (run `sbx box stop %s` first)",
            origin_text(&policy->limits[LIMIT_CORES].origin), step->request->box,
            step->backend->name, step->request->box);
    if (choose_cores(policy, &enforcement->sandbox, error) < 0)
        return -1;
    enforcement->by[LIMIT_CORES] = ENFORCED_BY_CEILING;
    if (!has_own_kernel) {
        step->exec.cpus = enforcement->sandbox.cpus;
        step->exec.cpus_size = enforcement->sandbox.cpus_size;
    }
    /* It succeeds and does nothing, since programs that pin their threads die of an error. */
    answer_call(enforcement, "sched_setaffinity", SYS_sched_setaffinity, 0);
    if (policy->limits[LIMIT_CORES].value % CORE && policy->enforce != ENFORCE_HARD)
        say("with no cgroup, cores is rounded up to %u (see sbx doctor)", count);
    return 0;
}

/* As the host numbers it, or 0. */
static pid_t pid_of(int pidfd)
{
    char text[512];

    proc_read(AT_FDCWD, "/proc/self/fdinfo", arena_format("%d", pidfd), text, sizeof text);
    return (pid_t)proc_field(text, "Pid:");
}

/* The default's process limit alone is not worth a cgroup at every start. */
static void make_cgroup(struct step *step)
{
    const struct policy *policy = step->policy;
    struct enforcement *enforcement = &step->enforcement;
    static const enum limit_kind kinds[] = {LIMIT_MEMORY, LIMIT_CORES, LIMIT_CPU, LIMIT_PROCESSES};
    uint64_t wanted[LIMIT_KINDS] = {0};
    bool is_needed = false;

    for (size_t i = 0; i < COUNT(kinds); i++) {
        const struct limit *limit = &policy->limits[kinds[i]];
        wanted[kinds[i]] = limit->value;
        is_needed |= enforcement->by[kinds[i]] == ENFORCED_BY_POLLING &&
                     (!limit->origin.is_default || policy->enforce == ENFORCE_HARD);
    }
    if (step->backend->has_own_kernel)
        wanted[LIMIT_PROCESSES] = 0; /* it would count that kernel's own threads */
    const pid_t member = is_needed && step->box ? pid_of(step->box->executor_process) : 0;
    if (is_needed && (!step->box || member > 0))
        cgroup_create(wanted, member, &enforcement->cgroup);
    if (!enforcement->cgroup.path)
        return;
    enforcement->sandbox.cgroup = enforcement->cgroup.inner;
    for (enum limit_kind kind = 0; kind < LIMIT_KINDS; kind++)
        if (enforcement->cgroup.enforces[kind])
            enforcement->by[kind] = ENFORCED_BY_CGROUP;
    say_detail("cgroup %s", enforcement->cgroup.path);
}

static int refuse_soft_limits(const struct policy *policy, const struct enforcement *enforcement,
                              struct error *error)
{
    for (enum limit_kind kind = 0; kind < LIMIT_KINDS; kind++) {
        bool is_rounded = kind == LIMIT_CORES && enforcement->by[kind] == ENFORCED_BY_CEILING &&
                          policy->limits[kind].value % CORE;
        if (enforcement->by[kind] == ENFORCED_BY_POLLING || is_rounded)
            return fail(error,
                        "%s: the %s limit could only be %s, and enforce is hard (%s, or use "
                        "--enforce best)",
                        origin_text(&policy->limits[kind].origin), limit_key(kind),
                        is_rounded ? "rounded up" : "polled",
                        kind == LIMIT_DISK ? "no kernel enforces it: lift it with --disk none"
                                           : "`sbx doctor` says how to get a cgroup");
    }
    return 0;
}

int enforcement_plan(struct step *step, struct error *error)
{
    const struct policy *policy = step->policy;
    struct enforcement *enforcement = &step->enforcement;
    const struct limit *limits = policy->limits;
    enum enforcer *by = enforcement->by;

    for (enum limit_kind kind = 0; kind < LIMIT_KINDS; kind++) {
        const bool has_no_ceiling =
            kind == LIMIT_CPU || kind == LIMIT_MEMORY || kind == LIMIT_DISK || kind == LIMIT_CORES;
        if (limits[kind].value && kind != LIMIT_LIFETIME && kind != LIMIT_ASK)
            by[kind] = has_no_ceiling ? ENFORCED_BY_POLLING : ENFORCED_BY_CEILING;
    }
    add_rlimit(&step->exec, RLIMIT_NOFILE, limits[LIMIT_OPEN_FILES].value);
    add_rlimit(&step->exec, RLIMIT_FSIZE, limits[LIMIT_FILE_SIZE].value);
    enforcement->sandbox = limit_sandbox(policy, step->spec, 0);
    if (by[LIMIT_PROCESSES] && !cap_processes(step))
        by[LIMIT_PROCESSES] = ENFORCED_BY_POLLING;
    if (step->box && by[LIMIT_TMP] && !by[LIMIT_DISK])
        say("a box keeps its home and /tmp on disk, so tmp limits only /dev/shm and /run (add "
            "--disk to limit the rest)");

    make_cgroup(step);
    if (by[LIMIT_CORES] == ENFORCED_BY_POLLING && pin_cores(step, error) < 0)
        return -1;
    /* It takes space at once and counts as no write. The C library then writes instead. */
    if (by[LIMIT_DISK])
        answer_call(enforcement, "fallocate", SYS_fallocate, EOPNOTSUPP);
    return policy->enforce == ENFORCE_HARD ? refuse_soft_limits(policy, enforcement, error) : 0;
}
