#include "broker/restarts.h"

#include "broker/restarter.h"
#include "util/fd.h"
#include "util/path.h"

#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    PATIENCE_MS = 2000,
};

/* A thread raises these by its own action, so none arrives while it waits in a held call. */
#define SYNCHRONOUS_SIGNALS                                                                       \
    (1U << SIGILL | 1U << SIGTRAP | 1U << SIGABRT | 1U << SIGBUS | 1U << SIGFPE | 1U << SIGSEGV | \
     1U << SIGPIPE | 1U << SIGXFSZ | 1U << SIGSYS)

/*
 * These tell a terminal's job to stop. Every shell and every Python handles SIGINT without
 * SA_RESTART, and bash sets all of them again for each command.
 */
#define TERMINAL_SIGNALS \
    (1U << SIGINT | 1U << SIGQUIT | 1U << SIGTSTP | 1U << SIGTTIN | 1U << SIGTTOU)

static const int numbers[] = {SYS_rt_sigaction, SYS_ptrace};

/* How the kernel's struct sigaction begins. */
struct action {
    uint64_t handler, flags;
};

struct restarts {
    struct call_service service;
    const struct listener *listener;
    int channel, process; /* of the restarter, from when it is first needed */
};

static int start_restarter(struct restarts *self)
{
    int ends[2];

    if (!RESTARTER_IS_POSSIBLE)
        return -1;
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return -1;
    pid_t pid = fork();
    if (pid == 0)
        _exit(restarter_run(self->listener, ends[1]));
    close(ends[1]);
    if (pid < 0) {
        close(ends[0]);
        return -1;
    }
    self->channel = ends[0];
    self->process = (int)syscall(SYS_pidfd_open, pid, 0);
    return 0;
}

/* If so, the restarter answers the call. */
static bool pass_to_restarter(const struct restarts *self, const struct call *call)
{
    return self->channel >= 0 &&
           send(self->channel, call, sizeof *call, MSG_NOSIGNAL | MSG_DONTWAIT) > 0;
}

static bool is_dash(pid_t thread)
{
    char link[64], program[PATH_MAX] = "";

    snprintf(link, sizeof link, "/proc/%d/exe", thread);
    return readlink(link, program, sizeof program - 1) > 0 &&
           strcmp(path_name(program), "dash") == 0;
}

/*
 * dash, the usual /bin/sh, always handles SIGCHLD, and tracing slows its scripts. It waits for
 * children in sigsuspend(), which no flag restarts, and repeats a read that SIGCHLD interrupts. So
 * its handler can simply have SA_RESTART. The struct is the C library's own copy.
 */
static bool add_restart_flag(const struct call *call, struct action action)
{
    char path[64];

    if (call->arguments[0] != SIGCHLD || !is_dash(call->thread))
        return false;
    snprintf(path, sizeof path, "/proc/%d/mem", call->thread);
    OWNED_FD memory = open(path, O_WRONLY | O_CLOEXEC);
    if (memory < 0 || !call_is_waiting(call))
        return false;
    action.flags |= SA_RESTART;
    return pwrite(memory, &action, sizeof action, (off_t)call->arguments[1]) == sizeof action;
}

static bool needs_tracing(const struct call *call)
{
    struct action action;

    if (call_read(call, call->arguments[1], &action, sizeof action) < 0)
        return false;
    if (action.handler <= (uintptr_t)SIG_IGN || action.flags & SA_RESTART)
        return false;
    return !add_restart_flag(call, action);
}

static bool begins_tracing(uint64_t request)
{
    return request == PTRACE_TRACEME || request == PTRACE_ATTACH || request == PTRACE_SEIZE;
}

static void take(struct call_service *service, const struct call *call)
{
    struct restarts *self = OWNER_OF(service, struct restarts, service);
    bool is_passed = false;

    if (call->number == SYS_ptrace)
        is_passed = begins_tracing(call->arguments[0]) && pass_to_restarter(self, call);
    else if (needs_tracing(call) && (self->channel >= 0 || start_restarter(self) == 0))
        is_passed = pass_to_restarter(self, call);
    if (!is_passed)
        call_answer(call, 0);
}

static void stop(struct call_service *service, bool has_successor)
{
    struct restarts *self = OWNER_OF(service, struct restarts, service);
    struct pollfd ended = {self->process, POLLIN, 0};

    if (!has_successor && self->process >= 0) {
        shutdown(self->channel, SHUT_RDWR);
        poll(&ended, 1, PATIENCE_MS);
        waitid(P_PIDFD, self->process, &(siginfo_t){0}, WEXITED | WNOHANG);
    }
    fd_close(&self->channel);
    fd_close(&self->process);
}

/* A plain step holds a call only for a rare argument, such as an ACL or a setuid bit. */
static bool holds_everyday_calls(const struct notify *notify)
{
    for (size_t i = 0; i < notify->count; i++)
        if (!notify->calls[i].bits)
            return true;
    return false;
}

struct call_service *restarts_new(const struct listener *listener)
{
    struct notify *notify = listener->notify;

    if (!holds_everyday_calls(notify))
        return NULL;
    struct restarts *self = arena_alloc(sizeof *self);
    self->service = (struct call_service){.numbers = numbers,
                                          .count = COUNT(numbers),
                                          .take = take,
                                          .stop = stop,
                                          .holds_its_own = true};
    self->listener = listener;
    self->channel = self->process = -1;
    notify->unheld_signals = SYNCHRONOUS_SIGNALS | TERMINAL_SIGNALS;
    /* This leaves out most of the requests that a debugger makes for each step of its tracee. */
    notify_hold(notify, (struct held_call){.number = SYS_ptrace,
                                           .bits = ~(uint32_t)(PTRACE_ATTACH | PTRACE_SEIZE)});
    return &self->service;
}
