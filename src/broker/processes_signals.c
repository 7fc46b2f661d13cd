/*
 * Signals, where Landlock cannot keep them within the step (before Linux 6.12), or would keep them
 * from the other steps of a box.
 *
 * A pid can pass to another process between a check and the call going on, and a step can delay its
 * own call at will. So a call goes on only if it names the caller, or if Landlock stands behind the
 * check. Otherwise the broker takes a reference to the target, checks, and signals through that.
 */
#include "backend/ruleset.h"
#include "broker/processes.h"
#include "util/fd.h"
#include "util/process_list.h"

#include <errno.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

/*
 * What the target learns: the caller's own siginfo if it gave an address. The kernel lets no other
 * process speak for kill(), so the rest arrive as from sigqueue(), with the true sender.
 */
static int describe(const struct call *call, int signal, uint64_t address, siginfo_t *info)
{
    memset(info, 0, sizeof *info);
    info->si_code = SI_QUEUE;
    info->si_pid = thread_process(call->thread);
    info->si_uid = call->listener->spec->uid;
    if (signal < 0 || signal >= NSIG)
        return EINVAL;
    if (address && thread_read(call->thread, address, info, sizeof *info) < 0)
        return EFAULT;
    info->si_signo = signal;
    return call_is_waiting(call) ? 0 : ESRCH;
}

static bool landlock_allows(const struct listener *listener, pid_t process)
{
    return landlock_covers_signals() &&
           process_descends_from(listener->handles[HANDLE_PROC], process, listener->first_process);
}

static int send_to_process(const struct listener *listener, pid_t pid, const siginfo_t *info)
{
    OWNED_FD process = pid > 0 ? (int)syscall(SYS_pidfd_open, pid, 0) : -1;

    if (process < 0)
        return pid > 0 && errno == EMFILE ? EAGAIN : ESRCH;
    const int problem = processes_check(listener, pid);
    if (problem)
        return problem;
    return syscall(SYS_pidfd_send_signal, process, info->si_signo, info, 0) < 0 ? errno : 0;
}

static int send_to_all(const struct listener *listener, pid_t caller, const siginfo_t *info)
{
    PROCESS_LIST(all);
    int problem = ESRCH;

    if (processes_list(listener, &all) < 0)
        return EAGAIN;
    list_each (process, &all) {
        if (!process->is_marked || process->pid == caller)
            continue;
        OWNED_FD target = (int)syscall(SYS_pidfd_open, process->pid, 0);
        if (processes_is_same(listener, process) &&
            syscall(SYS_pidfd_send_signal, target, info->si_signo, info, 0) == 0)
            problem = 0;
    }
    return problem;
}

/*
 * An old kernel has no pidfd for a group or a thread. But a file's owner (fcntl(2)) is such a
 * reference too, and it gets the signal of our choice, with no sender, when a pipe turns readable.
 * As with kill(), no fork in a group can miss it.
 */
static int send_to_owner(const struct listener *listener, struct f_owner_ex owner, int signal)
{
    int ends[2];
    pid_t member;

    if (pipe2(ends, O_CLOEXEC) < 0)
        return EAGAIN;
    /* The reading end closes first, or the other's closing would send the signal again. */
    OWNED_FD writing = ends[1];
    OWNED_FD reading = ends[0];
    if (fcntl(reading, F_SETOWN_EX, &owner) < 0)
        return errno;
    const int problem = owner.type == F_OWNER_PGRP
                            ? processes_check_group(listener, owner.pid, &member)
                            : processes_check(listener, owner.pid);
    if (problem)
        return problem;
    /* It still exists, so the check was not of a later one with its number. */
    if (fcntl(reading, F_GETOWN_EX, &owner) < 0 || !owner.pid)
        return ESRCH;
    if (signal && (fcntl(reading, F_SETSIG, signal) < 0 || fcntl(reading, F_SETFL, O_ASYNC) < 0))
        return errno;
    return write(writing, "", 1) < 0 ? errno : 0;
}

static bool may_go_on(const struct call *call, pid_t target, pid_t caller)
{
    pid_t member = target;

    /* sbx's own process is alone in its group, so the caller's group is the step's. */
    if (!target || target == caller || target == call->thread || (target == -caller && caller != 1))
        return true;
    if (target == -1 || target == INT_MIN || !landlock_covers_signals())
        return false;
    if (target < 0 && processes_check_group(call->listener, -target, &member))
        return false;
    return landlock_allows(call->listener, member);
}

void signals_serve_kill(const struct call *call)
{
    const struct listener *listener = call->listener;
    const bool is_queued = call->number == SYS_rt_sigqueueinfo;
    const pid_t target = (pid_t)call->arguments[0], caller = thread_process(call->thread);
    siginfo_t info;

    if (may_go_on(call, target, caller)) {
        call_leave_to_kernel(call);
        return;
    }
    int problem =
        describe(call, (int)call->arguments[1], is_queued ? call->arguments[2] : 0, &info);
    if (problem)
        call_finish(call, problem);
    else if (target > 0)
        call_finish(call, send_to_process(listener, thread_process(target), &info));
    else if (is_queued || target == INT_MIN)
        call_finish(call, ESRCH);
    else if (target == -1)
        call_finish(call, send_to_all(listener, caller, &info));
    else
        call_finish(call, send_to_owner(listener, (struct f_owner_ex){F_OWNER_PGRP, -target},
                                        info.si_signo));
}

static int send_to_thread(const struct call *call, pid_t process, pid_t thread, siginfo_t *info)
{
    if (!process || process != thread_process(thread))
        return ESRCH;
    if (process != thread_process(call->thread))
        return send_to_owner(call->listener, (struct f_owner_ex){F_OWNER_TID, thread},
                             info->si_signo);
    return syscall(SYS_rt_tgsigqueueinfo, process, thread, info->si_signo, info) < 0 ? errno : 0;
}

void signals_serve_thread(const struct call *call)
{
    const bool names_process = call->number != SYS_tkill;
    const uint64_t *rest = call->arguments + names_process;
    const pid_t first = (pid_t)call->arguments[0], thread = (pid_t)rest[0];
    siginfo_t info;

    /* The kernel itself sees to it that the thread belongs to the process that is named. */
    if (first <= 0 || thread <= 0 || thread == call->thread ||
        first == thread_process(call->thread) || landlock_allows(call->listener, thread)) {
        call_leave_to_kernel(call);
        return;
    }
    const uint64_t address = call->number == SYS_rt_tgsigqueueinfo ? rest[2] : 0;
    const pid_t process = names_process ? first : thread_process(thread);
    call_finish(call, describe(call, (int)rest[1], address, &info)
                          ?: send_to_thread(call, process, thread, &info));
}

/* The step can put another pidfd at that number meanwhile, so this call never goes on. */
void signals_serve_pidfd(const struct call *call)
{
    char text[512];
    siginfo_t info;

    thread_read_descriptor_info(call->thread, (int)call->arguments[0], text, sizeof text);
    int problem = describe(call, (int)call->arguments[1], call->arguments[2], &info);
    if (!strstr(text, "\nPid:"))
        problem = EBADF;
    /* As on a kernel that knows no flags. */
    if ((unsigned)call->arguments[3])
        problem = EINVAL;
    call_finish(call,
                problem ?: send_to_process(call->listener, (pid_t)proc_field(text, "Pid:"), &info));
}

/* The broker cannot make this call, since it has no way to the step's open file. */
void signals_serve_owner(const struct call *call)
{
    const pid_t owner = (pid_t)call->arguments[2];

    if (may_go_on(call, owner, thread_process(call->thread)))
        call_leave_to_kernel(call);
    else
        call_finish(call, EPERM);
}
