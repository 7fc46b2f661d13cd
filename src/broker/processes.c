#include "broker/processes.h"

#include "backend/ruleset.h"
#include "util/dir.h"
#include "util/fd.h"

#include <errno.h>
#include <linux/capability.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    DEEPEST_CHAIN = 4096, /* for the stack's sake */
    MOST_SETTING_BYTES = 4096,
    FIRST_ATTRIBUTES_BYTES = 48, /* what a size of 0 means in a struct sched_attr */
    IOPRIO_OF_PROCESS = 1,       /* a group is the next, as with setpriority() */
};

pid_t thread_process(pid_t thread)
{
    char status[THREAD_STATUS_SIZE];

    return thread_read_status(thread, status) < 0
               ? 0
               : (pid_t)thread_status_field(status, "\nTgid:", 10);
}

int processes_check(const struct listener *listener, pid_t process)
{
    if (listener_has_process(listener, process))
        return 0;
    return process > 0 && getpgid(process) >= 0 ? EPERM : ESRCH;
}

bool processes_is_same(const struct listener *listener, const struct process *listed)
{
    struct process now;

    return process_read(listener->handles[HANDLE_PROC], listed->pid, &now) > 0 &&
           now.started == listed->started;
}

static bool is_executor(const struct listener *listener, const struct process *process)
{
    const executor_list *siblings = listener->follower.executors;

    return process->pid == listener->first_process ||
           (siblings && executors_have(siblings, process));
}

/* A process is judged by its parent, or a chain of thousands would hold the broker for minutes. */
static void judge(const struct listener *listener, struct process_list *all, bool *is_judged,
                  size_t index, int depth)
{
    struct process *process = &all->items[index], now;

    if (is_judged[index])
        return;
    is_judged[index] = true;
    process->is_marked = false;
    if (process_read(listener->handles[HANDLE_PROC], process->pid, &now) <= 0 ||
        now.started != process->started)
        return;
    const struct process *parent = process_list_find(all, now.parent);
    if (parent && depth < DEEPEST_CHAIN && !is_executor(listener, parent)) {
        judge(listener, all, is_judged, (size_t)(parent - all->items), depth + 1);
        process->is_marked = parent->is_marked;
        if (processes_is_same(listener, parent))
            return;
    }
    process->is_marked =
        listener_has_process(listener, process->pid) && processes_is_same(listener, process);
}

int processes_list(const struct listener *listener, struct process_list *all)
{
    ARENA_SCOPE;

    if (process_list_read(listener->handles[HANDLE_PROC], all) < 0)
        return -1;
    bool *is_judged = arena_alloc((all->count + 1) * sizeof *is_judged);
    for (size_t i = 0; i < all->count; i++)
        judge(listener, all, is_judged, i, 0);
    return 0;
}

/* A group lies within a session, and so within one step or outside all. Any member tells which. */
int processes_check_group(const struct listener *listener, pid_t group, pid_t *member)
{
    int problem = getpgid(*member = group) == group ? processes_check(listener, group) : ESRCH;
    OWNED_DIR all = problem == ESRCH ? dir_open_at(listener->handles[HANDLE_PROC], ".") : NULL;

    dir_each (entry, all) {
        *member = (pid_t)strtol(entry->d_name, NULL, 10);
        if (*member <= 0 || getpgid(*member) != group)
            continue;
        if ((problem = processes_check(listener, *member)) != ESRCH)
            break;
    }
    return problem || getpgid(*member) == group ? problem : ESRCH;
}

/*
 * These are trapped also for the step's end: once nobody answers, no process can leave its group,
 * and no fork outruns a signal to that.
 */
static void serve_group_change(const struct call *call)
{
    if (call->number == SYS_setpgid && (pid_t)call->arguments[1] == call->listener->first_process)
        call_finish(call, EPERM);
    else
        call_leave_to_kernel(call);
}

/*
 * No pidfd can stand for the process in these calls. The broker makes them itself, right after its
 * check, since a step could delay its own call until the pid was another's.
 */
static int check_and_call(const struct call *call, pid_t target, bool is_group, const long given[4])
{
    const int problem = is_group ? processes_check_group(call->listener, target, &(pid_t){0})
                                 : processes_check(call->listener, target);

    if (problem)
        return problem;
    return syscall(call->number, given[0], given[1], given[2], given[3]) < 0 ? errno : 0;
}

/* With no capability. If root runs the step as another user, these calls also want its ids. */
static int call_as_step(const struct call *call, pid_t target, bool is_group, const long given[4])
{
    const struct spec *spec = call->listener->spec;
    const uid_t uid = getuid();
    const gid_t gid = getgid();
    const bool is_other = spec->uid != uid;
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    struct __user_cap_data_struct own[2];
    int problem = EPERM;

    if (!call_is_waiting(call) || syscall(SYS_capget, &header, own) < 0)
        return EPERM;
    struct __user_cap_data_struct none[] = {own[0], own[1]};
    none[0].effective = none[1].effective = 0;
    if (!is_other ||
        (setresgid(spec->gid, spec->gid, -1) == 0 && setresuid(spec->uid, spec->uid, -1) == 0))
        if (syscall(SYS_capset, &header, none) == 0)
            problem = check_and_call(call, target, is_group, given);
    if (is_other && (setresuid(uid, uid, -1) < 0 || setresgid(gid, gid, -1) < 0))
        problem = errno;
    syscall(SYS_capset, &header, own);
    return problem;
}

static bool names_caller(const struct call *call, pid_t target)
{
    return !target || target == call->thread || target == thread_process(call->thread);
}

static void serve_priority(const struct call *call)
{
    const long given[4] = {(int)call->arguments[0], (int)call->arguments[1],
                           (int)call->arguments[2]};
    const long kind = given[0] - (call->number == SYS_ioprio_set ? IOPRIO_OF_PROCESS : 0);
    const pid_t target = (pid_t)given[1];

    if (kind != PRIO_PROCESS && kind != PRIO_PGRP)
        call_finish(call, kind == PRIO_USER ? EPERM : EINVAL);
    else if (names_caller(call, target))
        call_leave_to_kernel(call);
    else
        call_finish(call, call_as_step(call, target, kind == PRIO_PGRP, given));
}

static int change_scheduling(const struct call *call)
{
    const bool is_third =
        call->number == SYS_sched_setaffinity || call->number == SYS_sched_setscheduler;
    const uint64_t address = call->arguments[1 + is_third];
    uint32_t setting[MOST_SETTING_BYTES / sizeof(uint32_t)] = {0}, size = sizeof(int);
    long given[4] = {(pid_t)call->arguments[0], (long)call->arguments[1], (long)call->arguments[2]};

    if (call->number == SYS_sched_setaffinity)
        given[1] = size = MIN((uint32_t)given[1], sizeof setting);
    if (call->number == SYS_sched_setattr && thread_read(call->thread, address, &size, size) < 0)
        return EFAULT;
    if (call->number == SYS_sched_setattr && !size)
        size = FIRST_ATTRIBUTES_BYTES;
    if (size > sizeof setting)
        return E2BIG;
    if (thread_read(call->thread, address, setting, size) < 0)
        return EFAULT;
    given[1 + is_third] = (long)setting;
    return call_as_step(call, (pid_t)given[0], false, given);
}

static int change_limit(const struct call *call)
{
    const uint64_t wanted_at = call->arguments[2], former_at = call->arguments[3];
    struct rlimit64 wanted, former;
    const long given[4] = {(pid_t)call->arguments[0], (int)call->arguments[1],
                           wanted_at ? (long)&wanted : 0, (long)&former};

    if (wanted_at && thread_read(call->thread, wanted_at, &wanted, sizeof wanted) < 0)
        return EFAULT;
    const int problem = call_as_step(call, (pid_t)given[0], false, given);
    if (problem || !former_at)
        return problem;
    return thread_write(call->thread, former_at, &former, sizeof former) < 0 ? EFAULT : 0;
}

static void serve_setting(const struct call *call)
{
    if (names_caller(call, (pid_t)call->arguments[0]))
        call_leave_to_kernel(call);
    else
        call_finish(call,
                    call->number == SYS_prlimit64 ? change_limit(call) : change_scheduling(call));
}

#define UNLESS_PID_IS_0 .bits = UINT32_MAX, .if_set = true

static const struct rule {
    struct trapped_call trap;
    void (*serve)(const struct call *call);
    enum {
        ALWAYS,
        IF_UNSCOPED, /* only if Landlock does not keep signals within the step */
        IF_UNSCOPED_OR_IN_BOX,
    } when;
} rules[] = {
    {{.number = SYS_kill}, signals_serve_kill, IF_UNSCOPED_OR_IN_BOX},
    {{.number = SYS_rt_sigqueueinfo}, signals_serve_kill, IF_UNSCOPED_OR_IN_BOX},
    {{.number = SYS_tkill}, signals_serve_thread, IF_UNSCOPED_OR_IN_BOX},
    {{.number = SYS_tgkill}, signals_serve_thread, IF_UNSCOPED_OR_IN_BOX},
    {{.number = SYS_rt_tgsigqueueinfo}, signals_serve_thread, IF_UNSCOPED_OR_IN_BOX},
    {{.number = SYS_pidfd_send_signal}, signals_serve_pidfd, IF_UNSCOPED_OR_IN_BOX},
    {{SYS_fcntl, 1, F_SETOWN, .if_equal = true}, signals_serve_owner, IF_UNSCOPED},
    {{.number = SYS_setpgid}, serve_group_change, ALWAYS},
    {{.number = SYS_setsid}, serve_group_change, ALWAYS},
    {{.number = SYS_setpriority}, serve_priority, ALWAYS},
    {{.number = SYS_ioprio_set}, serve_priority, ALWAYS},
    {{SYS_prlimit64, UNLESS_PID_IS_0}, serve_setting, ALWAYS},
    {{SYS_sched_setaffinity, UNLESS_PID_IS_0}, serve_setting, ALWAYS},
    {{SYS_sched_setattr, UNLESS_PID_IS_0}, serve_setting, ALWAYS},
    {{SYS_sched_setparam, UNLESS_PID_IS_0}, serve_setting, ALWAYS},
    {{SYS_sched_setscheduler, UNLESS_PID_IS_0}, serve_setting, ALWAYS},
    {{.number = SYS_shmget}, ipc_serve_get, ALWAYS},
    {{.number = SYS_semget}, ipc_serve_get, ALWAYS},
    {{.number = SYS_msgget}, ipc_serve_get, ALWAYS},
    {{.number = SYS_shmat}, ipc_serve_use, ALWAYS},
    {{.number = SYS_semop}, ipc_serve_use, ALWAYS},
    {{.number = SYS_semtimedop}, ipc_serve_use, ALWAYS},
    {{.number = SYS_msgsnd}, ipc_serve_use, ALWAYS},
    {{.number = SYS_msgrcv}, ipc_serve_use, ALWAYS},
    {{.number = SYS_shmctl}, ipc_serve_control, ALWAYS},
    {{.number = SYS_semctl}, ipc_serve_control, ALWAYS},
    {{.number = SYS_msgctl}, ipc_serve_control, ALWAYS},
};

static const struct rule *rule_of(int number)
{
    array_each (rule, rules, COUNT(rules))
        if (rule->trap.number == number)
            return rule;
    return NULL;
}

static bool claims(int number)
{
    return rule_of(number);
}

static void take(struct service *service, const struct call *call)
{
    (void)service;
    rule_of(call->number)->serve(call);
}

struct service *processes_new(struct listener *listener)
{
    static struct service service = {.claims = claims, .take = take};

    if (!listener->spec->private_root)
        return NULL;
    const bool is_scoped = landlock_covers_signals();
    array_each (rule, rules, COUNT(rules))
        if (!is_scoped || rule->when == ALWAYS ||
            (rule->when == IF_UNSCOPED_OR_IN_BOX && listener->box))
            traps_add(listener->traps, rule->trap);
    return &service;
}
