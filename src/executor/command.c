#include "executor/command.h"

#include "executor/landlock.h"
#include "executor/programs.h"
#include "seccomp/seccomp.h"

#include <errno.h>
#include <sys/wait.h>
#include <unistd.h>

static int apply_limit(const struct resource_limit *limit)
{
    struct rlimit now;

    if (getrlimit(limit->resource, &now) < 0)
        return -1;
    /* Where the caller's own ceiling is lower, it already holds the limit. */
    now.rlim_cur = now.rlim_max = limit->value < now.rlim_max ? limit->value : now.rlim_max;
    return setrlimit(limit->resource, &now);
}

static int confine(const struct command *command, int terminal, int channel, struct error *error)
{
    struct sock_fprog filter = command->filter;

    if (setpgid(0, 0) < 0 || (terminal >= 0 && tcsetpgrp(terminal, getpid()) < 0))
        return fail_errno(error, "cannot make a process group");
    if (!command->in_box &&
        landlock_confine(command->spec, command->fds.items, command->fds.count, error) < 0)
        return -1;
    if (programs_confine(command, error) < 0)
        return -1;
    int listeners = notify_install(&command->notify, &filter, channel, error);
    if (listeners < 0 || (command->bars_setid && seccomp_bar_setid(listeners, error) < 0))
        return -1;
    list_each (limit, &command->limits)
        if (apply_limit(limit) < 0)
            return fail_errno(error, "cannot set a resource limit");
    if (command->cpus && sched_setaffinity(0, command->cpus_size, command->cpus) < 0)
        return fail_errno(error, "cannot keep the step to its cores");
    if (command->ignores_children)
        signal(SIGCHLD, SIG_IGN);
    sigprocmask(SIG_SETMASK, &command->signal_mask, NULL);
    return seccomp_install(&filter, error);
}

/* Shares init's memory, and so reports a failure without a system call that a profile may deny. */
__attribute__((noinline, noreturn)) static void become_command(const struct command *command,
                                                               int terminal, int channel,
                                                               volatile int *progress,
                                                               struct error *error)
{
    if (confine(command, terminal, channel, error) == 0) {
        *progress = 1;
        execvp(command->argv[0], command->argv);
        error_set_errno(error, "%s", command->argv[0]);
    }
    _exit(EXIT_ERROR);
}

pid_t command_spawn(const struct command *command, int terminal, int channel, bool *exec_failed,
                    struct error *error)
{
    volatile int confined = 0;

    error->text[0] = '\0';
    environ = command->environment;
    pid_t pid = vfork(); /* NOLINT(bugprone-*,cert-*,clang-analyzer-*) */
    if (pid == 0)
        /* NOLINTNEXTLINE(clang-analyzer-unix.Vfork) */
        become_command(command, terminal, channel, &confined, error);
    if (pid < 0)
        return fail_errno(error, "cannot start a process");
    if (!error->text[0])
        return pid;
    waitpid(pid, NULL, 0);
    *exec_failed = confined;
    if (confined)
        programs_explain(command, error);
    return -1;
}
