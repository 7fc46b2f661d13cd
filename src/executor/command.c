#include "executor/command.h"

#include "executor/programs.h"
#include "executor/tracer.h"
#include "util/fd.h"
#include "util/landlock.h"

#include <errno.h>
#include <linux/magic.h>
#include <linux/seccomp.h>
#include <string.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    WAIT_KILLABLE_RECV = 1 << 5, /* Linux 5.19 */
};

/* Descriptors that the child needs until its execve. They follow the sources in one array. */
enum kept_descriptor {
    KEPT_CONNECTION,
    KEPT_PROGRAM,
    KEPT_DESCRIPTORS,
};

/* Where the ceiling is lower already, it stays. */
static int lower_limit(int resource, struct rlimit wanted)
{
    struct rlimit now;

    if (getrlimit(resource, &now) < 0)
        return -1;
    now.rlim_max = MIN(wanted.rlim_max, now.rlim_max);
    now.rlim_cur = MIN(wanted.rlim_cur, now.rlim_max);
    return setrlimit(resource, &now);
}

/* A box that started with a lower priority cannot raise it, which gives the step nothing. */
static int take_priority(int niceness)
{
    if (setpriority(PRIO_PROCESS, 0, niceness) == 0)
        return 0;
    const int cause = errno;
    errno = 0;
    const bool is_lower = getpriority(PRIO_PROCESS, 0) >= niceness && !errno;
    errno = cause;
    return is_lower ? 0 : -1;
}

/* The box's cpuset, or gVisor, may have none of these cores. The step then gets no more of others.
 */
static int take_cores(const cpu_set_t *cpus)
{
    cpu_set_t own;

    if (!CPU_COUNT(cpus) || sched_setaffinity(0, sizeof *cpus, cpus) == 0)
        return 0;
    if (sched_getaffinity(0, sizeof own, &own) < 0)
        return -1;
    int excess = CPU_COUNT(&own) - CPU_COUNT(cpus);
    if (excess <= 0)
        return 0;
    for (int core = 0; excess; core++) {
        excess -= CPU_ISSET(core, &own) != 0;
        CPU_CLR(core, &own);
    }
    return sched_setaffinity(0, sizeof own, &own);
}

static int take_caller_state(const struct caller_state *caller, struct error *error)
{
    umask(caller->mask);
    for (int number = 1; number < NSIG; number++)
        signal(number, sigismember(&caller->ignored, number) == 1 ? SIG_IGN : SIG_DFL);
    /* gVisor lets only some of them be set. */
    for (int resource = 0; resource < RLIMIT_NLIMITS; resource++)
        if (lower_limit(resource, caller->limits[resource]) < 0 && errno != EPERM)
            return fail_errno(error, "cannot take on the caller's limits");
    if (take_priority(caller->niceness) < 0)
        return fail_errno(
            error,
            "cannot take on the caller's priority (stop the box, and start it from this caller)");
    if (take_cores(&caller->cpus) < 0)
        return fail_errno(error, "cannot keep the step to the caller's cores (stop the box, and "
                                 "start it from this caller)");
    return 0;
}

/* Gives `fds[0]` its number. If one of `fds` has that now, it is first moved out of the way. */
static int place_descriptor(const struct exec_descriptor *wanted, int *fds, size_t count)
{
    bool is_needed_again = false;
    int moved = -1;

    for (size_t i = 0; i < count; i++) {
        if (fds[i] == wanted->number) {
            if (moved < 0 && (moved = fcntl(wanted->number, F_DUPFD_CLOEXEC, 0)) < 0)
                return -1;
            fds[i] = moved;
        }
        is_needed_again |= i && fds[i] == fds[0];
    }
    if (dup2(fds[0], wanted->number) < 0)
        return -1;
    /* Or many would need twice the room that they have in the caller. */
    if (wanted->number > STDERR_FILENO && !is_needed_again)
        close(fds[0]);
    return wanted->offset > 0 && lseek(wanted->number, wanted->offset, SEEK_SET) < 0 ? -1 : 0;
}

static int place_descriptors(const struct exec_spec *exec, int *fds)
{
    const struct exec_descriptor *wanted = exec->descriptors.items;
    const size_t count = exec->descriptors.count;
    /* Any but the standard streams may have a number above the soft limit. */
    const bool needs_room = count && wanted[count - 1].number > STDERR_FILENO;
    struct rlimit files;

    if (needs_room && getrlimit(RLIMIT_NOFILE, &files) < 0)
        return -1;
    if (needs_room)
        fd_raise_limit();
    for (size_t i = 0; i < count; i++)
        if (place_descriptor(&wanted[i], fds + i, count + KEPT_DESCRIPTORS - i) < 0)
            return -1;
    return needs_room ? setrlimit(RLIMIT_NOFILE, &files) : 0;
}

/* Before Linux 5.16 a filter also turns on a costly speculation barrier, unless told not to. */
static int set_filter(const struct sock_fprog *filter, unsigned flags, unsigned if_known)
{
    long result = syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags | if_known, filter);

    if (result < 0 && errno == EINVAL)
        result = syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, filter);
    return (int)result;
}

static int install_filter(const struct sock_fprog *filter, struct error *error)
{
    if (filter->len && set_filter(filter, 0, SECCOMP_FILTER_FLAG_SPEC_ALLOW) < 0)
        return fail_errno(error, "cannot install the seccomp filter");
    return 0;
}

int command_send_listener(const struct sock_fprog *filter, int socket, struct error *error)
{
    /* With the second flag, a signal no longer interrupts a call once it has been taken. */
    OWNED_FD listener =
        set_filter(filter, SECCOMP_FILTER_FLAG_NEW_LISTENER | SECCOMP_FILTER_FLAG_SPEC_ALLOW,
                   WAIT_KILLABLE_RECV);
    const struct channel_fds fds = {{listener}, listener >= 0};
    /* Calls are trapped and nobody listens yet, so this frame is made without malloc(). */
    const struct {
        struct frame_header header;
        struct executor_status status;
    } frame = {{EXECUTOR_PROTOCOL, FRAME_LISTENER, sizeof frame.status, (uint32_t)fds.count},
               {.number = listener < 0 ? errno : 0}};

    /* Another listener is around sbx, or the kernel has none. Anything else is a fault. */
    if (listener < 0 && errno != EBUSY && errno != EINVAL)
        return fail_errno(error, "cannot make a seccomp listener");
    if (channel_send(socket, &frame, sizeof frame, &fds) < 0)
        return fail_errno(error, "cannot pass on the seccomp listener");
    return listener >= 0;
}

/* Or another user than root could not open /dev/stdout. Only /proc leads to a nameless pipe. */
static void open_up_descriptors(const struct exec_spec *exec)
{
    struct statfs system;

    list_each (each, &exec->descriptors) {
        if (each->via == VIA_TERMINAL)
            syscall(SYS_fchown, each->number, exec->options.uid, (gid_t)-1);
        else if (fstatfs(each->number, &system) == 0 && system.f_type == PIPEFS_MAGIC)
            fchmod(each->number, 0666);
    }
}

/* By plain system calls, since this child shares the executor's memory. */
static int change_user(const struct exec_spec *exec, struct error *error)
{
    const uint32_t uid = exec->options.uid, gid = exec->options.gid;

    open_up_descriptors(exec);
    if (syscall(SYS_setgroups, exec->groups.count, exec->groups.items) < 0 ||
        syscall(SYS_setresgid, gid, gid, gid) < 0 || syscall(SYS_setresuid, uid, uid, uid) < 0 ||
        prctl(PR_SET_DUMPABLE, 0, 0, 0, 0) < 0)
        return fail_errno(error, "cannot become %u:%u (is that beyond your subordinate ids?)", uid,
                          gid);
    /* Only now: a link of that user's may lead into a folder of root's that is closed above. */
    if (chdir(exec->folder) == 0)
        return 0;
    error_set_errno(error, "user %u cannot enter the current folder %s", uid, exec->folder);
    error_append(error, " (name another with --cwd)");
    return -1;
}

static int forbid_new_files(struct error *error)
{
    signal(SIGXFSZ, SIG_IGN);
    if (!landlock_version())
        return 0;
    OWNED_FD ruleset = landlock_create(LANDLOCK_MAKE_FILE | LANDLOCK_MAKE_SOCKET, 0);
    if (ruleset < 0 || landlock_enter(ruleset) < 0)
        return fail_errno(error, "cannot keep the step from making files");
    return 0;
}

static int restrict_self(const struct command *command, int socket, struct error *error)
{
    const struct exec_spec *exec = command->exec;
    const struct executor_setup *setup = command->setup;

    if (setup->confine && setup->confine(exec, error) < 0)
        return -1;
    if (programs_confine(exec, error) < 0)
        return -1;
    if (exec->options.changes_user && change_user(exec, error) < 0)
        return -1;
    if (exec->options.makes_no_files && forbid_new_files(error) < 0)
        return -1;
    int is_trapped =
        exec->trap_filter.len ? command_send_listener(&exec->trap_filter, socket, error) : 0;
    if (is_trapped < 0)
        return -1;
    const struct exec_filters *filters = is_trapped ? &exec->trapped : &exec->untrapped;
    if (!filters->main.len)
        return fail(error, "there is no seccomp listener");
    if (install_filter(&filters->setid, error) < 0)
        return -1;
    list_each (limit, &exec->limits)
        if (lower_limit(limit->resource, (struct rlimit){limit->value, limit->value}) < 0)
            return fail_errno(error, "cannot set a resource limit");
    if (exec->cpus && sched_setaffinity(0, exec->cpus_size, exec->cpus) < 0)
        return fail_errno(error, "cannot keep the step to its cores");
    if (exec->options.ignores_children)
        signal(SIGCHLD, SIG_IGN);
    sigset_t mask = exec->options.signal_mask;
    /* SIGTRAP is how a traced process stops at its execve. */
    if (setup->traces && (sigdelset(&mask, SIGTRAP) < 0 || tracer_prepare() < 0))
        return fail_errno(error, "cannot have the command traced");
    sigprocmask(SIG_SETMASK, &mask, NULL);
    return install_filter(&filters->main, error);
}

static int prepare(const struct command *command, int *fds, struct error *error)
{
    const struct exec_spec *exec = command->exec;

    if (command->is_service ? setsid() < 0 : setpgid(0, 0) < 0)
        return fail_errno(error, "cannot make a process group");
    if (command->terminal >= 0 && tcsetpgrp(command->terminal, getpid()) < 0)
        return fail_errno(error, "cannot take the terminal's foreground");
    if (exec->caller && take_caller_state(exec->caller, error) < 0)
        return -1;
    if (place_descriptors(exec, fds) < 0)
        return fail_errno(error, "cannot hand the command its descriptors");
    return restrict_self(command, fds[exec->descriptors.count + KEPT_CONNECTION], error);
}

/* It shares the executor's memory, and so reports a failure with no call that a filter may deny. */
__attribute__((noinline, noreturn)) static void
become_command(const struct command *command, int *fds, volatile enum executor_failure *failure,
               struct error *error)
{
    const struct exec_spec *exec = command->exec;

    if (prepare(command, fds, error) == 0) {
        const int program = fds[exec->descriptors.count + KEPT_PROGRAM];
        *failure = program < 0 ? FAILED_EXECVE : FAILED_SETUP;
        if (program < 0)
            execvp(exec->argv[0], exec->argv);
        else
            fexecve(program, exec->argv, exec->environment);
        error_set_errno(error, "%s", exec->argv[0]);
    }
    _exit(EXIT_ERROR);
}

pid_t command_start(const struct command *command, enum executor_failure *failure,
                    struct error *error)
{
    const struct exec_spec *exec = command->exec;
    const size_t count = exec->descriptors.count;
    int *fds = arena_alloc((count + KEPT_DESCRIPTORS) * sizeof *fds);
    OWNED_FD program = exec->options.is_file_operation ? command->setup->open_program() : -1;

    *failure = FAILED_SETUP;
    if (exec->options.is_file_operation && program < 0)
        return fail_errno(error, "cannot load sbx's own program for %s", exec->argv[0]);
    /* Here and not in the child, since programs_explain() looks the command up again. */
    if (!exec->options.changes_user && chdir(exec->folder) < 0)
        return fail_errno(error, "cannot enter the current folder %s", exec->folder);
    memcpy(fds, command->sources, count * sizeof *fds);
    fds[count + KEPT_CONNECTION] = command->connection->watch.fd;
    fds[count + KEPT_PROGRAM] = program;
    error->text[0] = '\0';
    environ = exec->environment;

    pid_t pid = vfork(); /* NOLINT(bugprone-*,cert-*,clang-analyzer-*) */
    if (pid == 0)
        become_command(command, fds, failure, error); /* NOLINT(clang-analyzer-unix.Vfork) */
    if (pid < 0)
        return command_fail_to_fork(error);
    if (!error->text[0] && command->setup->traces && tracer_attach(pid) < 0) {
        *failure = FAILED_RUNNING;
        return fail_errno(error, "cannot trace the command");
    }
    if (!error->text[0])
        return pid;
    waitpid(pid, NULL, 0);
    if (*failure == FAILED_EXECVE)
        programs_explain(exec, error);
    return -1;
}

int command_fail_to_fork(struct error *error)
{
    error_set_errno(error, "cannot start a process");
    if (error->code == EAGAIN)
        error_append(error, " (a limit on processes is reached; in a box, `sbx box ps` lists them "
                            "and `sbx box stop` ends them)");
    return -1;
}
