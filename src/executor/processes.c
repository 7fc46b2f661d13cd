#include "executor/processes.h"

#include "executor/tracer.h"
#include "util/dir.h"
#include "util/fd.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    MOST_LISTED_COMMAND = 1024,
    MOST_KILL_ROUNDS = 1000,
    KILL_PAUSE_US = 2000,
    MOST_FREEZE_ROUNDS = 5000,
    FREEZE_PAUSE_US = 200,
    /* After these, an uninterruptible one counts as still: a vfork's parent stays so for good. */
    PATIENT_FREEZE_ROUNDS = 100,
};

static struct own_child *find_own(const struct processes *self, pid_t pid)
{
    list_each (child, &self->own)
        if (child->pid == pid)
            return child;
    return NULL;
}

bool processes_reap(struct processes *self)
{
    int status;
    pid_t pid;

    while ((pid = waitpid(-1, &status, WNOHANG | WUNTRACED | __WALL)) > 0) {
        struct own_child *own = find_own(self, pid);
        if (WIFSTOPPED(status)) {
            /* A step must not get away from its limits by stopping its executor. */
            if (own && own->session)
                kill(pid, SIGCONT);
            const int signal = self->traces ? tracer_resume(pid, status) : WSTOPSIG(status);
            if (pid == self->command && signal)
                self->stop_signal = signal;
        } else if (pid == self->command && !self->has_ended) {
            self->has_ended = true;
            self->wait_status = status;
        } else {
            self->has_strays |= !self->command && (status != 0 || !own);
            if (own)
                *own = self->own.items[--self->own.count];
        }
    }
    return pid == 0;
}

static int list_all(const struct processes *self, struct process_list *list)
{
    OWNED_FD proc = open("/proc", O_PATH | O_CLOEXEC);

    if (process_list_read(proc, list) < 0)
        return -1;
    if (self->traces)
        tracer_adopt_orphans(proc, list);
    return 0;
}

/* Marks this process's descendants, less the `own` children and theirs. Returns a count or -1. */
static int list_others(const struct processes *self, struct process_list *list)
{
    int count = 0;

    if (list_all(self, list) < 0)
        return -1;
    list_each (process, list)
        process->is_marked = process->parent == self->executor && !find_own(self, process->pid);
    process_list_spread_marks(list);
    list_each (process, list)
        count += process->is_marked;
    return count;
}

bool processes_remain(struct processes *self)
{
    PROCESS_LIST(list);

    return processes_reap(self) && (!self->own.count || list_others(self, &list) != 0);
}

bool processes_have_group(const struct processes *self, pid_t group)
{
    PROCESS_LIST(list);

    if (!self->are_on_host)
        return true;
    list_others(self, &list);
    list_each (process, &list)
        if (process->is_marked && getpgid(process->pid) == group)
            return true;
    return false;
}

/*
 * A child keeps its pid until it is reaped, and once killed its group too, also as a zombie. Any
 * other process may have ended since it was listed. Its group is killed once it is an orphan.
 */
static void signal_on_host(const struct processes *self, int proc, pid_t pid, int signal)
{
    siginfo_t info;

    if (waitid(P_PID, (id_t)pid, &info, WEXITED | WNOHANG | WNOWAIT | __WALL) == 0) {
        const pid_t group = kill(pid, signal) == 0 && signal == SIGKILL ? getpgid(pid) : 0;
        if (group > 1 && group != getpgrp())
            kill(-group, signal);
        return;
    }
    OWNED_FD process = (int)syscall(SYS_pidfd_open, pid, 0);
    if (process >= 0 && process_descends_from(proc, pid, self->executor))
        syscall(SYS_pidfd_send_signal, process, signal, NULL, 0);
}

static void signal_others(const struct processes *self, int signal)
{
    PROCESS_LIST(list);
    OWNED_FD proc = self->are_on_host ? open("/proc", O_PATH | O_CLOEXEC) : -1;

    list_others(self, &list);
    list_each (process, &list) {
        if (process->is_marked && self->are_on_host)
            signal_on_host(self, proc, process->pid, signal);
        /* A zombie's group may be another step's by now. */
        if (!process->is_marked || process->state == 'Z' || self->are_on_host)
            continue;
        /* A group lies within a session, and so within the step. No fork outruns its signal. */
        const pid_t group = signal == SIGKILL ? getpgid(process->pid) : 0;
        kill(group > 1 && group != getpgrp() ? -group : process->pid, signal);
    }
}

void processes_signal(const struct processes *self, int signal)
{
    if (self->executor == 1)
        kill(-1, signal);
    else
        signal_others(self, signal);
}

bool processes_kill_others(struct processes *self)
{
    for (int round = 0; round < MOST_KILL_ROUNDS; round++) {
        if (!processes_remain(self)) {
            self->has_strays = false;
            return true;
        }
        signal_others(self, SIGKILL);
        usleep(KILL_PAUSE_US);
    }
    return false;
}

/*
 * Seen from outside, gVisor is runsc, its two children, and the stubs beneath these, which run the
 * steps' code. Its kernel stops and continues the stubs itself, and crashes if another does.
 */
static bool is_stub(const struct processes *self, const struct process_list *list,
                    const struct process *process)
{
    const struct process *parent = process_list_find(list, process->parent);

    return self->are_gvisor && parent && parent->parent > 1;
}

/* A traced thread halts at any signal until its tracer, which is stopped, has dropped that. */
static bool halt_stub(const struct process *stub)
{
    OWNED_DIR threads = dir_open_at(AT_FDCWD, arena_format("/proc/%d/task", stub->pid));
    bool is_still = true;
    char status[2048];

    dir_each (thread, threads) {
        proc_read(threads->fd, thread->d_name, "status", status, sizeof status);
        if (!strstr(status, "\nState:\tR") || !proc_field(status, "TracerPid:"))
            continue;
        syscall(SYS_tgkill, stub->pid, strtol(thread->d_name, NULL, 10), SIGWINCH);
        is_still = false;
    }
    return is_still;
}

static bool are_still(const struct processes *self, const struct process_list *list,
                      const char *states)
{
    bool is_still = true;
    ARENA_SCOPE;

    list_each (process, list)
        if (process_is_of_a_step(process) && !is_stub(self, list, process) &&
            !strchr(states, process->state))
            return false;
    list_each (process, list)
        if (is_stub(self, list, process))
            is_still &= halt_stub(process);
    return is_still;
}

static void stop_all(const struct processes *self)
{
    PROCESS_LIST(list);

    if (!self->are_gvisor || list_all(self, &list) < 0)
        processes_signal(self, SIGSTOP);
    list_each (process, &list)
        if (process->parent && !is_stub(self, &list, process))
            kill(process->pid, SIGSTOP);
}

void processes_freeze(struct processes *self, bool is_again)
{
    PROCESS_LIST(now);

    list_all(self, is_again ? &now : &self->before_freeze);
    /* One that the user has continued meanwhile must go on after the thaw. */
    list_each (process, &now) {
        const struct process *earlier = process_list_find_same(&self->before_freeze, process);
        if (earlier && process->state != 'T')
            self->before_freeze.items[earlier - self->before_freeze.items].state = process->state;
    }
    stop_all(self);
    for (int round = 0; round < (is_again ? self->are_gvisor : MOST_FREEZE_ROUNDS); round++) {
        if (list_all(self, &now) == 0 &&
            are_still(self, &now, round < PATIENT_FREEZE_ROUNDS ? "Tt" : "TtD"))
            return;
        usleep(FREEZE_PAUSE_US);
    }
}

void processes_thaw(struct processes *self)
{
    PROCESS_LIST(now);

    if (list_all(self, &now) < 0)
        processes_signal(self, SIGCONT);
    /* Children first, or a shell would take its job for suspended. */
    for (size_t i = now.count; i--;) {
        const struct process *earlier = process_list_find_same(&self->before_freeze, &now.items[i]);
        if ((!earlier || earlier->state != 'T') && !is_stub(self, &now, &now.items[i]))
            kill(now.items[i].pid, SIGCONT);
    }
    process_list_free(&self->before_freeze);
}

int processes_count(const struct processes *self)
{
    PROCESS_LIST(list);
    int count = 0;

    list_all(self, &list);
    list_each (process, &list)
        count += process_is_of_a_step(process);
    return count;
}

static int32_t session_of(const struct processes *self, const struct process_list *list,
                          const struct process *process)
{
    /* Pids may have been used again during the reading, so that parents form a ring. */
    for (size_t left = list->count; process && process->parent > 1 && left; left--)
        process = process_list_find(list, process->parent);
    const struct own_child *own = process ? find_own(self, process->pid) : NULL;
    return own ? own->session : 0;
}

void processes_describe_list(const struct processes *self, const struct process_list *list,
                             pid_t first, struct buffer *out)
{
    OWNED_FD proc = open("/proc", O_PATH | O_CLOEXEC);
    char command[MOST_LISTED_COMMAND];

    list_each (process, list) {
        if (process->pid < first || !process_is_of_a_step(process))
            continue;
        if (out->limit - out->length < 2 * sizeof command)
            break;
        const struct listed_process listed = {
            process->pid, process->parent, session_of(self, list, process),
            .cpu_ms = process->own_ms, .memory = process->resident};
        const long length = proc_read(proc, process->folder, "cmdline", command, sizeof command);
        pack_value(out, listed);
        pack_bytes(out, command, length < 0 ? 0 : length);
    }
}

void processes_describe(const struct processes *self, pid_t first, struct buffer *out)
{
    PROCESS_LIST(list);

    list_all(self, &list);
    processes_describe_list(self, &list, first, out);
}

struct usage processes_usage(const struct processes *self, bool with_living)
{
    struct rusage reaped = {0};
    PROCESS_LIST(list);

    getrusage(RUSAGE_CHILDREN, &reaped);
    struct usage usage = {
        .cpu_ms = (reaped.ru_utime.tv_sec + reaped.ru_stime.tv_sec) * 1000 +
                  (reaped.ru_utime.tv_usec + reaped.ru_stime.tv_usec) / 1000,
        .memory_peak = (uint64_t)reaped.ru_maxrss * 1024,
        .disk_bytes = (uint64_t)reaped.ru_oublock * 512,
    };
    /* What cannot be counted must not pass for little. */
    if (with_living && list_others(self, &list) < 0)
        usage.memory = usage.threads = UINT64_MAX;
    list_each (process, &list) {
        if (!process->is_marked)
            continue;
        usage.cpu_ms += process->own_ms + process->children_ms;
        usage.memory += process->resident;
        usage.threads += process->threads;
    }
    return usage;
}
