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

/* For `cores` without a cgroup: some of `among` or of the caller's CPUs, different each time. */
static int choose_cores(uint64_t thousandths, const cpu_set_t *among, struct sandbox_limits *limits,
                        struct error *error)
{
    const unsigned count = whole_cores(thousandths);
    const size_t size = limits->cpus_size = CPU_ALLOC_SIZE(MOST_CPUS);
    cpu_set_t *set = limits->cpus = arena_alloc(size);

    if (among && CPU_COUNT(among))
        *set = *among;
    else if (sched_getaffinity(0, size, set) < 0)
        return fail_errno(error, "cannot choose the step's cores");
    unsigned all = CPU_COUNT_S(size, set), first = (unsigned)getpid() * 2654435761U / 65536 % all;
    for (unsigned cpu = 0, rank = 0; cpu < MOST_CPUS; cpu++)
        if (CPU_ISSET_S(cpu, size, set) && (rank++ + first) % all >= count)
            CPU_CLR_S(cpu, size, set);
    return 0;
}

static void make_box_cgroup(bool has_own_kernel, struct box_enforcement *plan,
                            struct cgroup *cgroup)
{
    uint64_t wanted[LIMIT_KINDS] = {0};
    bool is_needed = false;

    for (enum limit_kind kind = 0; kind < LIMIT_KINDS; kind++) {
        /* It would count the threads of another kernel. */
        if (plan->by[kind] && kind != LIMIT_DISK && !(kind == LIMIT_PROCESSES && has_own_kernel))
            wanted[kind] = plan->limits.values[kind];
        is_needed |= wanted[kind] != 0;
    }
    if (is_needed)
        cgroup_create_for_box(wanted, cgroup);
    for (enum limit_kind kind = 0; kind < LIMIT_KINDS; kind++)
        if (cgroup->path && cgroup->enforces[kind])
            plan->by[kind] = ENFORCED_BY_CGROUP;
}

int enforcement_plan_box(const struct policy *policy, const struct spec *spec,
                         struct box_enforcement *plan, struct cgroup *cgroup,
                         struct sandbox_limits *limits, struct error *error)
{
    const bool has_own_kernel = backends[policy->isolation]->has_own_kernel;
    const uint64_t *own = plan->limits.values,
                   cores = box_limit_over(&plan->limits, LIMIT_CORES,
                                          policy->limits[LIMIT_CORES].value);
    struct policy widest = *policy;

    /* The first step's tighter limit is not for those that follow. */
    widest.limits[LIMIT_PROCESSES].value =
        own[LIMIT_PROCESSES] ?: policy->limits[LIMIT_PROCESSES].value;
    *limits = limit_sandbox(&widest, spec, OTHER_STEPS);
    *cgroup = (struct cgroup){.outer = -1, .inner = -1};
    for (enum limit_kind kind = 0; kind < LIMIT_KINDS; kind++)
        if (own[kind] && box_limit_is_shared(kind))
            plan->by[kind] = ENFORCED_BY_POLLING;
    list_each (mount, &spec->mounts)
        plan->writes_host |= mount->kind == MOUNT_WRITE && !mount->stage && S_ISDIR(mount->mode);
    make_box_cgroup(has_own_kernel, plan, cgroup);
    limits->cgroup = cgroup->inner;
    if (plan->by[LIMIT_CORES] == ENFORCED_BY_POLLING) {
        if (choose_cores(own[LIMIT_CORES], NULL, limits, error) < 0)
            return -1;
        plan->cpus = *limits->cpus;
        plan->by[LIMIT_CORES] = ENFORCED_BY_CEILING;
        if (!CPU_COUNT(&plan->cpus))
            return fail(error,
                        "with no cgroup, a box's cores must be among the first %d (choose "
                        "those with taskset)",
                        CPU_SETSIZE);
    }
    if (has_own_kernel && cores && cores != own[LIMIT_CORES])
        return choose_cores(cores, &plan->cpus, limits, error);
    return 0;
}

static uint64_t limit_of(const struct step *step, enum limit_kind kind)
{
    const uint64_t own = step->policy->limits[kind].value;

    return step->box ? box_limit_over(&step->box->welcome.enforcement.limits, kind, own) : own;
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
    const uint64_t cores = limit_of(step, LIMIT_CORES);
    const unsigned count = whole_cores(cores);
    const bool has_own_kernel = step->backend->has_own_kernel;

    if (has_own_kernel && step->box && whole_cores(step->box->welcome.cores ?: UINT32_MAX) > count)
        return fail(
            error,
            "%s: box %s is live with more cores, and isolation = %s can limit them only for "
            "a whole box (run `sbx box stop %s` first)",
            origin_text(&policy->limits[LIMIT_CORES].origin), step->request->box,
            step->backend->name, step->request->box);
    if (choose_cores(cores, step->box ? &step->box->welcome.enforcement.cpus : NULL,
                     &enforcement->sandbox, error) < 0)
        return -1;
    enforcement->by[LIMIT_CORES] = ENFORCED_BY_CEILING;
    if (!has_own_kernel) {
        step->exec.cpus = enforcement->sandbox.cpus;
        step->exec.cpus_size = enforcement->sandbox.cpus_size;
    }
    /* It succeeds and does nothing, since programs that pin their threads die of an error. */
    answer_call(enforcement, "sched_setaffinity", SYS_sched_setaffinity, 0);
    if (cores % CORE && policy->enforce != ENFORCE_HARD)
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
        wanted[kinds[i]] = enforcement->is_of_box[kinds[i]] ? 0 : limit->value;
        is_needed |= wanted[kinds[i]] && enforcement->by[kinds[i]] == ENFORCED_BY_POLLING &&
                     (!limit->origin.is_default || policy->enforce == ENFORCE_HARD);
    }
    if (step->backend->has_own_kernel)
        wanted[LIMIT_PROCESSES] = 0; /* it would count that kernel's own threads */
    const pid_t member = is_needed && step->box ? pid_of(step->box->executor_process) : 0;
    if (member > 0 && step->box->welcome.cgroup)
        cgroup_create_in_box(step->box->welcome.cgroup, wanted, member, &enforcement->cgroup);
    else if (is_needed && (!step->box || member > 0))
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
                        kind == LIMIT_DISK  ? "no kernel enforces it: lift it with --disk none"
                        : kind == LIMIT_TMP ? "only a mount enforces it: lift it with --tmp none"
                                            : "`sbx doctor` says how to get a cgroup");
    }
    return 0;
}

/* ---- In a box with limits of its own ---- */

static int check_against_box(const struct step *step, enum limit_kind kind, struct error *error)
{
    const struct box_enforcement *box = &step->box->welcome.enforcement;
    const struct limit *own = &step->policy->limits[kind];
    const uint64_t value = box->limits.values[kind];
    const bool is_rounded = box->by[kind] == ENFORCED_BY_CEILING && value % CORE;

    /* A profile's limit is only a ceiling, which the box's then keeps. A flag asks for more. */
    if (!own->origin.line && (!own->value || own->value > value))
        return fail(
            error,
            "%s: box %s has a %s limit of %s, and a step's can only be tighter (lower it, or "
            "create another box)",
            origin_text(&own->origin), step->request->box, limit_key(kind),
            limit_value_text(kind, value));
    if ((box->limits.is_hard || step->policy->enforce == ENFORCE_HARD) &&
        (box->by[kind] == ENFORCED_BY_POLLING || is_rounded))
        return fail(error, "the %s limit of box %s could only be %s, and enforce is hard (%s)",
                    limit_key(kind), step->request->box, is_rounded ? "rounded up" : "polled",
                    kind == LIMIT_DISK
                        ? "no kernel enforces it: create the box without one of the two"
                        : "`sbx doctor` says how to get a cgroup; then stop the box");
    return 0;
}

/* Otherwise each step could add what it manages to write before the box is measured again. */
static void allow_only_cleaning(struct step *step)
{
    static const struct {
        const char *name;
        int number;
    } calls[] = {
        {"mkdirat", SYS_mkdirat},     {"mknodat", SYS_mknodat},
        {"symlinkat", SYS_symlinkat}, {"linkat", SYS_linkat},
#ifdef SYS_mkdir
        {"mkdir", SYS_mkdir},         {"mknod", SYS_mknod},
        {"symlink", SYS_symlink},     {"link", SYS_link},
#endif
    };

    say("box %s is over its disk limit of %s, so this step can read and delete files, but not "
        "write "
        "any (see `sbx box stats %s`)",
        step->request->box,
        limit_value_text(LIMIT_DISK, step->box->welcome.enforcement.limits.values[LIMIT_DISK]),
        step->request->box);
    list_push(&step->exec.limits, (struct exec_limit){RLIMIT_FSIZE, 0});
    step->exec.options.makes_no_files = true;
    array_each (call, calls, COUNT(calls))
        answer_call(&step->enforcement, call->name, call->number, EDQUOT);
}

/* Leaves to the box each limit that the step has not made tighter. */
static int submit_to_box(struct step *step, struct error *error)
{
    const struct welcome *welcome = &step->box->welcome;
    const struct box_enforcement *box = &welcome->enforcement;
    struct enforcement *enforcement = &step->enforcement;

    for (enum limit_kind kind = 0; kind < LIMIT_KINDS; kind++) {
        if (!box->by[kind])
            continue;
        if (check_against_box(step, kind, error) < 0)
            return -1;
        /* Only the step's count of what it writes covers the host's folders. */
        enforcement->is_of_box[kind] =
            limit_of(step, kind) == box->limits.values[kind] &&
            !(kind == LIMIT_DISK && box->writes_host && enforcement->by[kind]);
        if (enforcement->is_of_box[kind])
            enforcement->by[kind] = box->by[kind];
    }
    if (box->is_over_quota)
        allow_only_cleaning(step);
    if (!welcome->cgroup)
        return 0;
    say_detail("cgroup %s of the box", welcome->cgroup);
    if (step->spec->private_root && cgroup_enter_box(welcome->cgroup, step->box->executor.pid) < 0)
        return fail_errno(
            error,
            "cannot enter the cgroup of box %s from this login (run `sbx box stop %s` first)",
            step->request->box, step->request->box);
    return 0;
}

int enforcement_plan(struct step *step, struct error *error)
{
    const struct policy *policy = step->policy;
    struct enforcement *enforcement = &step->enforcement;
    const struct limit *limits = policy->limits;
    enum enforcer *by = enforcement->by;

    for (enum limit_kind kind = 0; kind < LIMIT_KINDS; kind++) {
        const bool has_no_ceiling = kind == LIMIT_CPU || kind == LIMIT_MEMORY ||
                                    kind == LIMIT_DISK || kind == LIMIT_CORES ||
                                    (kind == LIMIT_TMP && step->spec->private_root);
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

    if (step->box && submit_to_box(step, error) < 0)
        return -1;
    make_cgroup(step);
    const bool shares_cpus = step->box && CPU_COUNT(&step->box->welcome.enforcement.cpus);
    if ((by[LIMIT_CORES] == ENFORCED_BY_POLLING || shares_cpus) && pin_cores(step, error) < 0)
        return -1;
    /* It takes space at once and counts as no write. The C library then writes instead. */
    if (by[LIMIT_DISK])
        answer_call(enforcement, "fallocate", SYS_fallocate, EOPNOTSUPP);
    return policy->enforce == ENFORCE_HARD ? refuse_soft_limits(policy, enforcement, error) : 0;
}
