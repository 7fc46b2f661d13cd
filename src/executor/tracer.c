#include "executor/tracer.h"

#include "util/arena.h"

#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <unistd.h>

#if defined(__x86_64__)
#define ARGUMENT(registers, index) ((index) == 2 ? &(registers).rdx : &(registers).r10)
#else
#define ARGUMENT(registers, index) (&(registers).regs[index])
#endif

#define IF_FLAGGED(call, index, flag, action)                                           \
    BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),              \
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 3),                                \
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[index])), \
        BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, flag, 0, 1), BPF_STMT(BPF_RET | BPF_K, action)

static long trace(int request, pid_t pid, long address, long data)
{
    return syscall(SYS_ptrace, request, pid, address, data);
}

static void take_flag_off(pid_t pid)
{
    struct user_regs_struct registers;
    struct iovec place = {&registers, sizeof registers};
    unsigned long index;

    if (trace(PTRACE_GETEVENTMSG, pid, 0, (long)&index) < 0 || (index != 2 && index != 3) ||
        trace(PTRACE_GETREGSET, pid, NT_PRSTATUS, (long)&place) < 0)
        return;
    *ARGUMENT(registers, index) &= ~(unsigned long long)AT_NO_AUTOMOUNT;
    trace(PTRACE_SETREGSET, pid, NT_PRSTATUS, (long)&place);
}

bool tracer_is_needed(void)
{
    return fstatat(AT_FDCWD, "/", &(struct stat){0}, AT_NO_AUTOMOUNT) < 0 ||
           prctl(PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0) < 0;
}

int tracer_prepare(void)
{
    /* The number beside SECCOMP_RET_TRACE tells the tracer which argument has the flag. */
    struct sock_filter filter[] = {
        IF_FLAGGED(SYS_statx, 2, AT_NO_AUTOMOUNT, SECCOMP_RET_TRACE | 2),
        IF_FLAGGED(SYS_newfstatat, 3, AT_NO_AUTOMOUNT, SECCOMP_RET_TRACE | 3),
        IF_FLAGGED(SYS_clone, 0, CLONE_UNTRACED, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};

    if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){COUNT(filter), filter}) < 0)
        return -1;
    return (int)trace(PTRACE_TRACEME, 0, 0, 0);
}

static int await_stop(pid_t command)
{
    siginfo_t event;

    return waitid(P_PID, command, &event, WSTOPPED | WEXITED | WNOWAIT);
}

/*
 * A child of vfork can only ask to be traced, which stops it at its execve. But job control works
 * only under PTRACE_SEIZE, so it is let go with a SIGSTOP, and seized before it is continued.
 */
int tracer_attach(pid_t command)
{
    const long options =
        PTRACE_O_TRACESECCOMP | PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK | PTRACE_O_TRACECLONE;

    if (await_stop(command) < 0 || trace(PTRACE_DETACH, command, 0, SIGSTOP) < 0)
        return -1;
    if (await_stop(command) < 0 || trace(PTRACE_SEIZE, command, 0, options) < 0)
        return -1;
    if (waitpid(command, NULL, __WALL) < 0 || kill(command, SIGCONT) < 0)
        return -1;
    return (int)trace(PTRACE_CONT, command, 0, 0);
}

int tracer_resume(pid_t pid, int status)
{
    const int event = status >> 16, signal = WSTOPSIG(status);

    if (event == PTRACE_EVENT_STOP && signal != SIGTRAP) {
        trace(PTRACE_LISTEN, pid, 0, 0);
        return signal;
    }
    if (event == PTRACE_EVENT_SECCOMP)
        take_flag_off(pid);
    trace(PTRACE_CONT, pid, 0, event ? 0 : signal);
    return 0;
}

void tracer_adopt_orphans(int proc, struct process_list *processes)
{
    char status[2048];

    list_each (process, processes) {
        if (process->parent != 1)
            continue;
        if (proc_read(proc, process->folder, "status", status, sizeof status) <= 0)
            process->state = 'Z';
        process->parent = (int)proc_field(status, "TracerPid:") ?: 1;
    }
}
