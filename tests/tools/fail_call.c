/*
 * fail-call LOG PLACE COMMAND...: runs a command and makes one system call fail with EIO.
 *
 * A place is "LINEAGE:CALL:ORDINAL", as in 0.2:openat:5 for the fifth openat of the command's
 * second child. strace's injection would hit the fifth of every process, and the first to fail
 * would hide the others. LOG gets each place that is passed, until a child's program starts.
 *
 * The other processes race with that start. So that they always get as far as their waits and their
 * first timers, the child is held there for a moment, unless the place has been passed.
 */
#include "util/syscall_names.h"

#include <elf.h>
#include <err.h>
#include <errno.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/time.h>
#include <sys/uio.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    MOST_PROCESSES = 64,
    MOST_CALLS = 1024,
    HOLD_US = 150000,
};

static struct process {
    pid_t pid;
    char lineage[64]; /* empty until its parent's event comes */
    unsigned children, counts[MOST_CALLS];
    bool has_stopped, is_failing;
} processes[MOST_PROCESSES];
static const char *wanted;
static FILE *log_file;
static bool has_failed, has_started;
static pid_t held;
static volatile sig_atomic_t is_due;

static struct process *find(pid_t pid)
{
    for (struct process *each = processes; each < processes + MOST_PROCESSES; each++)
        if (!each->pid || each->pid == pid) {
            each->pid = pid;
            return each;
        }
    errx(99, "too many processes");
}

/* On entry the call becomes one that does not exist, and on return it gets its error. */
static void sabotage(pid_t pid, bool is_entry)
{
    struct user_regs_struct registers;
    struct iovec all = {&registers, sizeof registers};

    ptrace(PTRACE_GETREGSET, pid, NT_PRSTATUS, &all);
#ifdef __x86_64__
    *(is_entry ? &registers.orig_rax : &registers.rax) = is_entry ? -1 : -EIO;
#else
    if (is_entry)
        ptrace(PTRACE_SETREGSET, pid, NT_ARM_SYSTEM_CALL, &(struct iovec){&(int){-1}, sizeof(int)});
    else
        registers.regs[0] = -EIO;
#endif
    ptrace(PTRACE_SETREGSET, pid, NT_PRSTATUS, &all);
}

static void at_call(struct process *process)
{
    struct __ptrace_syscall_info info = {0};
    const char *name = "unknown";
    char place[128];

    if (process->is_failing) {
        process->is_failing = false;
        sabotage(process->pid, false);
        return;
    }
    ptrace(PTRACE_GET_SYSCALL_INFO, process->pid, sizeof info, &info);
    if (has_started || info.op != PTRACE_SYSCALL_INFO_ENTRY || info.entry.nr >= MOST_CALLS)
        return;
    for (size_t i = 0; i < syscall_name_count; i++)
        if (syscall_names[i].number == (int)info.entry.nr)
            name = syscall_names[i].name;
    snprintf(place, sizeof place, "%s:%s:%u", process->lineage, name,
             ++process->counts[info.entry.nr]);
    fprintf(log_file, "%s\n", place);
    if ((process->is_failing = strcmp(place, wanted) == 0))
        sabotage(process->pid, true);
    has_failed |= process->is_failing;
}

static void at_birth(struct process *parent)
{
    unsigned long pid = 0;
    char lineage[sizeof parent->lineage];

    ptrace(PTRACE_GETEVENTMSG, parent->pid, 0, &pid);
    struct process *child = find((pid_t)pid);
    snprintf(lineage, sizeof lineage, "%.50s.%u", parent->lineage, ++parent->children);
    memcpy(child->lineage, lineage, sizeof lineage);
    if (child->has_stopped)
        ptrace(PTRACE_SYSCALL, child->pid, 0, 0);
}

static void at_alarm(int signal)
{
    is_due = signal;
}

/* The alarm repeats, since one that comes just before waitpid() interrupts nothing. */
static void hold(pid_t pid)
{
    held = pid;
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = at_alarm}, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, HOLD_US / 10}, {0, HOLD_US}}, NULL);
}

static void release(void)
{
    setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
    has_started = true;
    ptrace(PTRACE_DETACH, held, 0, 0);
}

static void at_stop(struct process *process, int status)
{
    int event = status >> 16;
    long signal = 0;

    if (!process->has_stopped) {
        process->has_stopped = true;
        if (!*process->lineage)
            return;
    } else if (event == PTRACE_EVENT_EXEC) {
        if (process != processes && !has_failed && !held) {
            hold(process->pid);
            return;
        }
        has_started |= process != processes;
    } else if (event) {
        at_birth(process);
    } else if (WSTOPSIG(status) == (SIGTRAP | 0x80)) {
        at_call(process);
    } else {
        signal = WSTOPSIG(status);
    }
    ptrace(has_started && !process->is_failing ? PTRACE_DETACH : PTRACE_SYSCALL, process->pid, 0,
           signal);
}

int main(int argc, char **argv)
{
    int status, result = 99;

    if (argc < 4 || !(log_file = fopen(argv[1], "we")))
        errx(99, "usage: fail-call LOG PLACE COMMAND...");
    wanted = argv[2];
    pid_t first = fork();
    if (first == 0) {
        if (ptrace(PTRACE_TRACEME, 0, 0, 0) == 0)
            execvp(argv[3], argv + 3);
        warn("%s", argv[3]);
        _exit(99);
    }
    if (first < 0 || waitpid(first, &status, 0) < 0 ||
        ptrace(PTRACE_SETOPTIONS, first, 0,
               PTRACE_O_TRACESYSGOOD | PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK |
                   PTRACE_O_TRACECLONE | PTRACE_O_TRACEEXEC | PTRACE_O_EXITKILL) < 0)
        err(99, "cannot trace");
    processes[0] = (struct process){.pid = first, .lineage = "0", .has_stopped = true};
    ptrace(PTRACE_SYSCALL, first, 0, 0);
    for (pid_t pid; (pid = waitpid(-1, &status, __WALL)) > 0 || errno == EINTR;) {
        if (pid > 0 && WIFSTOPPED(status))
            at_stop(find(pid), status);
        else if (pid == first)
            result = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
        if (is_due && !has_started)
            release();
    }
    setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
    return fclose(log_file) ? 99 : result;
}
