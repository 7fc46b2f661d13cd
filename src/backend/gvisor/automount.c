#include "backend/gvisor/automount.h"

#include "backend/namespace/identity.h"
#include "seccomp/seccomp.h"
#include "util/arena.h"
#include "util/fd.h"

#include <elf.h>
#include <errno.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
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

/* Tells the tracer which argument has the flag. */
#define HOLD_IF_FLAGGED(call, index)                                                    \
    BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),              \
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 3),                                \
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[index])), \
        BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, AT_NO_AUTOMOUNT, 0, 1),                    \
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_TRACE | (index))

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

static void resume(pid_t pid, int status, pid_t leader)
{
    int event = status >> 16, signal = WSTOPSIG(status);

    if (event == PTRACE_EVENT_SECCOMP)
        take_flag_off(pid);
    if (pid == leader && event == PTRACE_EVENT_VFORK)
        trace(PTRACE_DETACH, pid, 0, 0);
    else if (event == PTRACE_EVENT_STOP && signal != SIGTRAP)
        trace(PTRACE_LISTEN, pid, 0, 0); /* job control has stopped it */
    else
        trace(PTRACE_CONT, pid, 0, event ? 0 : signal);
}

__attribute__((noreturn)) static void tracer_main(pid_t leader, int ready)
{
    const long options =
        PTRACE_O_TRACESECCOMP | PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK | PTRACE_O_TRACECLONE;
    struct error error;
    int status;

    if (trace(PTRACE_SEIZE, leader, 0, options) < 0 || identity_shed_capabilities(&error) < 0 ||
        prctl(PR_SET_DUMPABLE, 0, 0, 0, 0) < 0 || write(ready, "", 1) != 1)
        _exit(EXIT_ERROR);
    fd_close_others(0, NULL, 0);
    for (pid_t pid; (pid = waitpid(-1, &status, __WALL)) > 0;)
        if (WIFSTOPPED(status))
            resume(pid, status, leader);
    _exit(0);
}

int automount_forgive(struct error *error)
{
    struct sock_filter filter[] = {HOLD_IF_FLAGGED(SYS_statx, 2),
                                   HOLD_IF_FLAGGED(SYS_newfstatat, 3),
                                   BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
    const pid_t leader = getpid();
    struct stat status;
    int ends[2];

    if (fstatat(AT_FDCWD, "/", &status, AT_NO_AUTOMOUNT) == 0)
        return 0;
    if (pipe2(ends, O_CLOEXEC) < 0)
        return fail_errno(error, "cannot make a pipe in gVisor");
    OWNED_FD ours = ends[0];
    OWNED_FD theirs = ends[1];
    if (fork() == 0)
        tracer_main(leader, theirs);
    fd_close(&theirs);
    if (read(ours, &(char){0}, 1) != 1)
        return fail(error, "cannot start the tracer without which ls fails on this gVisor");
    return seccomp_install(&(struct sock_fprog){COUNT(filter), filter}, error) < 0 ? -1 : 1;
}
