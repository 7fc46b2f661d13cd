#include "backend/landlock/keeper.h"

#include "executor/processes.h"
#include "util/fd.h"

#include <errno.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    END_SIGNAL = SIGTERM,
    RETRY_S = 1,
    TRACEES_MS = 10,
};

__attribute__((noreturn)) static void keep(pid_t executor, int kept_fd)
{
    struct processes processes = {.executor = getpid(), .are_on_host = true, .command = executor};
    siginfo_t info;
    sigset_t awaited;

    fd_close_others(0, &kept_fd, 1);
    /* Without "sbx" in it, so that whoever kills all of sbx by name leaves this to tidy up. */
    prctl(PR_SET_NAME, "step-keeper", 0, 0, 0);
    sigemptyset(&awaited);
    sigaddset(&awaited, SIGCHLD);
    sigaddset(&awaited, END_SIGNAL);
    while (processes_reap(&processes) && !processes.has_ended) {
        if (processes.stop_signal)
            kill(executor, SIGCONT);
        processes.stop_signal = 0;
        if (sigwaitinfo(&awaited, &info) == END_SIGNAL && info.si_pid == getppid())
            kill(executor, SIGKILL);
    }
    /* One that outlasts a SIGKILL waits for a device or for its tracer. */
    while (!processes_kill_others(&processes))
        sleep(RETRY_S);
    _exit(0);
}

pid_t keeper_fork(int kept_fd)
{
    const pid_t keeper = getpid();

    /* A session of its own, or a signal to the caller's group would kill both at once. */
    if (setsid() < 0 || prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) < 0)
        return -1;
    const pid_t executor = fork();
    if (executor > 0)
        keep(executor, kept_fd);
    if (executor < 0 || prctl(PR_SET_PDEATHSIG, SIGCHLD, 0, 0, 0) < 0)
        return -1;
    errno = ESRCH;
    return getppid() == keeper ? keeper : -1;
}

void keeper_end(pid_t keeper)
{
    OWNED_FD ended = (int)syscall(SYS_pidfd_open, keeper, 0);

    kill(keeper, END_SIGNAL);
    kill(keeper, SIGCONT);
    /* This process may trace some of the step's, which end only once their tracer lets them go. */
    while (ended >= 0 && !fd_is_ready(ended, POLLIN, TRACEES_MS))
        for (pid_t tracee; (tracee = waitpid(-1, NULL, __WCLONE | WNOHANG)) > 0;)
            ptrace(PTRACE_DETACH, tracee, 0, 0L);
    TEMP_FAILURE_RETRY(waitpid(keeper, NULL, 0));
}
