/*
 * Keeps signals from failing trapped calls. Until sbx has received a trapped call, a signal can
 * withdraw it, and if the handler lacks SA_RESTART then mkdir() or chmod() fails with EINTR, which
 * outside it never does. So rt_sigaction is trapped too, and a process that installs such a handler
 * is traced by a fork of this process, `sbx-tracer`. A tracer sees a signal before its handler
 * runs, and can change the code with which the interrupted call returned to the one that restarts
 * it.
 *
 * All threads of such a process are traced, and its forks, until they call execve. A thread can
 * have one tracer only, so this one gives up any that the step wants to trace itself.
 *
 * With no user namespace, Yama lets only an ancestor trace. There this process is the tracer.
 */
#include "backend/namespace/identity.h"
#include "broker/paths/paths.h"
#include "util/channel.h"
#include "util/dir.h"
#include "util/fd.h"
#include "util/path.h"

#include <errno.h>
#include <linux/seccomp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    /* What an interrupted call returns inside the kernel, which only a tracer sees. */
    RESTART_IF_ASKED = 512,
    RESTART_ALWAYS = 513,
    RESTART_IF_UNHANDLED = 514,
    PATIENCE_MS = 2000,
    STOPS_AT_ONCE = 64,
    TRACEES = __WCLONE, /* to waitpid(): every tracee, and no child that fork() made */
    DEEPEST_NAMESPACE = 32,
    /* A child of vfork() only goes on to execve, so it is spared the stops. */
    TRACE_OPTIONS =
        PTRACE_O_TRACEFORK | PTRACE_O_TRACECLONE | PTRACE_O_TRACEEXEC | PTRACE_O_TRACEEXIT,
};

/* A thread raises these by its own action, so none arrives while it waits in a trapped call. */
#define SYNCHRONOUS_SIGNALS                                                                       \
    (1U << SIGILL | 1U << SIGTRAP | 1U << SIGABRT | 1U << SIGBUS | 1U << SIGFPE | 1U << SIGSEGV | \
     1U << SIGPIPE | 1U << SIGXFSZ | 1U << SIGSYS)

/*
 * These tell a terminal's job to stop. Every shell and every Python handles SIGINT without
 * SA_RESTART, and bash sets all of them again for each command.
 */
#define TERMINAL_SIGNALS \
    (1U << SIGINT | 1U << SIGQUIT | 1U << SIGTSTP | 1U << SIGTTIN | 1U << SIGTTOU)

struct tracee {
    pid_t thread;
    bool is_leaving;    /* it is given up at its next stop */
    struct call attach; /* the call that waits for that, if its `listener` is set */
};

struct tracer {
    struct listener *listener;
    LIST(struct tracee) tracees; /* malloc'd */
};

static struct tracee *find_tracee(const struct tracer *self, pid_t thread)
{
    list_each (tracee, &self->tracees)
        if (tracee->thread == thread)
            return tracee;
    return NULL;
}

static void remember(struct tracer *self, pid_t thread)
{
    if (find_tracee(self, thread))
        return;
    if (self->tracees.count == self->tracees.capacity) {
        const size_t capacity = 2 * self->tracees.capacity + 16;
        struct tracee *larger = reallocarray(self->tracees.items, capacity, sizeof *larger);
        if (!larger)
            return;
        self->tracees.items = larger;
        self->tracees.capacity = capacity;
    }
    self->tracees.items[self->tracees.count++] = (struct tracee){.thread = thread};
}

static void forget(struct tracer *self, pid_t thread)
{
    struct tracee *tracee = find_tracee(self, thread);

    if (!tracee)
        return;
    const struct call attach = tracee->attach;
    /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): `tracee` is one of the items. */
    *tracee = self->tracees.items[--self->tracees.count];
    if (attach.listener)
        call_continue(&attach);
}

/* On other machines the kernel settles how a call restarts before a tracer hears of the signal. */
#ifdef __x86_64__
#define TRACING_HELPS true

/* Whether an open could wait for the other end of a FIFO. */
static bool opens_fifo(const struct call *call)
{
    char path[PATH_MAX];
    struct stat status;

    if (call->operation != OP_OPEN || call->flags & (O_RDWR | O_NONBLOCK))
        return false;
    if (thread_read_path(call->thread, call->target.address, path) < 0)
        return false;
    OWNED_FD folder = path[0] == '/' ? -1 : thread_open_descriptor(call->thread, call->target.from);
    OWNED_FD file = path[0] == '/' ? listener_open_path(call->listener, path, O_PATH)
                                   : openat(folder, path, O_PATH | O_CLOEXEC);
    return fstat(file, &status) == 0 && S_ISFIFO(status.st_mode);
}

static bool never_waits(const struct call *call)
{
    char text[512];

    thread_read_descriptor_info(call->thread, (int)call->arguments[0], text, sizeof text);
    return thread_status_field(text, "\nflags:", 8) & O_NONBLOCK;
}

/* A call that can wait outside too keeps its EINTR, on which a program's time-out may rest. */
static bool waited_only_for_sbx(const struct call *call)
{
    struct listener *listener = call->listener;
    const struct traps *traps = listener->traps;

    if (call->number == SYS_rt_sigaction)
        return true;
    if (traps->traps_refusals &&
        seccomp_verdict(&listener->filter, call->number, call->arguments) != SECCOMP_RET_ALLOW)
        return true;
    /* Of its commands only F_SETOWN is trapped, and F_SETLKW can wait. */
    if (call->number == SYS_fcntl)
        return (int)call->arguments[1] == F_SETOWN;
    for (size_t i = 0; i < traps->count; i++)
        if (traps->calls[i].number == call->number)
            return call->number == SYS_connect ? never_waits(call) : !opens_fifo(call);
    return false;
}

/* For a thread that has stopped on its way to take a signal. */
static void arrange_restart(struct listener *listener, pid_t thread, int signal)
{
    struct user_regs_struct r;

    if (ptrace(PTRACE_GETREGS, thread, 0, &r) < 0 || (int)r.orig_rax < 0)
        return;
    struct call call = {.listener = listener,
                        .thread = thread,
                        .number = (int)r.orig_rax,
                        .arguments = {r.rdi, r.rsi, r.rdx, r.r10, r.r8, r.r9}};
    long long was = (long long)r.rax, result = was;

    call_decode(&call);
    if (was == -RESTART_IF_ASKED && waited_only_for_sbx(&call))
        result = -RESTART_ALWAYS;
    /*
     * Even a signal that it ignores wakes a traced thread, and epoll_wait(), a socket with a
     * time-out and their like then fail. close() has done its work whatever it returns.
     */
    if (was == -EINTR && signal != SIGSTOP && call.number != SYS_close)
        result = -RESTART_IF_UNHANDLED;
    r.rax = (unsigned long long)result;
    if (result != was)
        ptrace(PTRACE_SETREGS, thread, 0, &r);
}
#else
#define TRACING_HELPS false
#define arrange_restart(...) (void)0
#endif

static pid_t event_thread(pid_t thread)
{
    unsigned long other = 0;

    ptrace(PTRACE_GETEVENTMSG, thread, 0, &other);
    return (pid_t)other;
}

/* Its parent may attach to it before it first stops. It may also have come and gone already. */
static void remember_child(struct tracer *self, pid_t child)
{
    const int peek = WEXITED | WSTOPPED | WNOHANG | WNOWAIT | TRACEES;

    if (waitid(P_PID, (id_t)child, &(siginfo_t){0}, peek) == 0)
        remember(self, child);
}

static void resume(struct tracer *self, pid_t thread, int status)
{
    const int event = status >> 16, signal = WSTOPSIG(status);
    const long delivered = event ? 0 : signal;
    const bool is_group_stop = event == PTRACE_EVENT_STOP && signal != SIGTRAP;

    if (!event || (event == PTRACE_EVENT_STOP && !is_group_stop))
        arrange_restart(self->listener, thread, signal);
    if (event == PTRACE_EVENT_FORK || event == PTRACE_EVENT_CLONE)
        remember_child(self, event_thread(thread));
    /* A thread that calls execve takes the number of its process. */
    if (event == PTRACE_EVENT_EXEC)
        forget(self, event_thread(thread));
    remember(self, thread);
    const struct tracee *tracee = find_tracee(self, thread);
    if (event == PTRACE_EVENT_EXEC || event == PTRACE_EVENT_EXIT || !tracee || tracee->is_leaving) {
        ptrace(PTRACE_DETACH, thread, 0, delivered);
        forget(self, thread);
    } else {
        ptrace(is_group_stop ? PTRACE_LISTEN : PTRACE_CONT, thread, 0, delivered);
    }
}

/* It fails for a thread that is traced already. */
static bool seize(struct tracer *self, pid_t thread)
{
    if (ptrace(PTRACE_SEIZE, thread, 0, (long)TRACE_OPTIONS) < 0)
        return false;
    remember(self, thread);
    return true;
}

/* The threads of a process share its handlers. */
static void seize_process(struct tracer *self, const struct call *call)
{
    OWNED_DIR threads = dir_open(thread_path(call->thread, "task").text);

    if (!threads)
        return;
    /* A thread that is not yet traced may start another meanwhile. */
    for (bool has_new = call_is_waiting(call) && seize(self, call->thread); has_new;) {
        has_new = false;
        dir_each (entry, threads) {
            pid_t thread = (pid_t)strtol(entry->d_name, NULL, 10);
            has_new |= thread > 0 && !find_tracee(self, thread) && seize(self, thread);
        }
        dir_rewind(threads);
    }
}

/* A thread's number in each PID namespace, from ours inwards. Returns how many there are. */
static size_t read_numbers(pid_t thread, pid_t numbers[DEEPEST_NAMESPACE])
{
    BUFFER(status, 1 << 20);
    size_t count = 0;

    if (file_read(AT_FDCWD, thread_path(thread, "status").text, &status) < 0)
        return 0;
    char *at = strstr(buffer_string(&status), "\nNSpid:");
    if (!at)
        return 0;
    for (at += strlen("\nNSpid:"); *at == '\t' && count < DEEPEST_NAMESPACE;)
        numbers[count++] = (pid_t)strtol(at, &at, 10);
    return count;
}

/* The thread that a call of ptrace() wants to be traced, if it is one of ours. */
static struct tracee *find_wanted(const struct tracer *self, const struct call *call)
{
    pid_t numbers[DEEPEST_NAMESPACE];

    if (call->arguments[0] == PTRACE_TRACEME)
        return find_tracee(self, call->thread);
    const size_t depth = read_numbers(call->thread, numbers);
    list_each (tracee, &self->tracees)
        if (depth && read_numbers(tracee->thread, numbers) >= depth &&
            numbers[depth - 1] == (pid_t)call->arguments[1])
            return tracee;
    return NULL;
}

/* Only a stopped thread can be detached, so the step's call goes on after that stop. */
static void make_way(struct tracer *self, const struct call *call)
{
    struct tracee *wanted = find_wanted(self, call);

    if (!wanted || ptrace(PTRACE_INTERRUPT, wanted->thread, 0, 0L) < 0) {
        call_continue(call);
        return;
    }
    wanted->is_leaving = true;
    /* The caller itself cannot stop while its call is trapped. It stops, and then calls again. */
    if (wanted->thread == call->thread) {
        call_finish(call, RESTART_ALWAYS);
        return;
    }
    if (wanted->attach.listener)
        call_continue(&wanted->attach);
    wanted->attach = *call;
}

static void serve_call(struct tracer *self, const struct call *call)
{
    READING_STEP;

    if (call->number == SYS_ptrace) {
        make_way(self, call);
        return;
    }
    if (!find_tracee(self, call->thread))
        seize_process(self, call);
    call_continue(call);
}

/* Returns false at the channel's end. */
static bool serve_channel(struct tracer *self, int channel)
{
    struct call call;

    if (read(channel, &call, sizeof call) != sizeof call)
        return false;
    serve_call(self, &call);
    return true;
}

/* Returns true if more may be waiting: a storm of signals must not starve the channel. */
static bool serve_stops(struct tracer *self)
{
    for (int i = 0, status; i < STOPS_AT_ONCE; i++) {
        pid_t thread = waitpid(-1, &status, TRACEES | WNOHANG);
        if (thread <= 0)
            return false;
        if (WIFSTOPPED(status))
            resume(self, thread, status);
        else
            forget(self, thread);
    }
    return true;
}

static int open_stop_signals(void)
{
    sigset_t children;

    signal(SIGCHLD, SIG_DFL);
    sigemptyset(&children);
    sigaddset(&children, SIGCHLD);
    sigprocmask(SIG_BLOCK, &children, NULL);
    return signalfd(-1, &children, SFD_NONBLOCK | SFD_CLOEXEC);
}

/* `channel` brings the calls to answer. The tracer ends with it, which detaches every thread. */
static int tracer_main(struct listener *listener, int channel)
{
    struct tracer self = {.listener = listener};
    const int kept[] = {channel, listener->watch.fd, listener->handles[HANDLE_ROOT]};
    struct signalfd_siginfo info;

    fd_close_others(0, kept, COUNT(kept));
    setsid();
    prctl(PR_SET_NAME, "sbx-tracer", 0, 0, 0);
    struct pollfd ready[] = {{channel, POLLIN, 0}, {open_stop_signals(), POLLIN, 0}};
    /* The first call waits for an answer whatever else fails. */
    if (!serve_channel(&self, channel) || ready[1].fd < 0 || chdir("/") < 0)
        return 1;
    for (bool has_more = false;; has_more = serve_stops(&self)) {
        if (TEMP_FAILURE_RETRY(poll(ready, COUNT(ready), has_more ? 0 : -1)) < 0)
            return 1;
        if (ready[0].revents && !serve_channel(&self, channel))
            return 0;
        if (ready[1].revents && read(ready[1].fd, &info, sizeof info) < 0 && errno != EAGAIN)
            return 1;
    }
}

/* How the kernel's struct sigaction begins. */
struct action {
    uint64_t handler, flags;
};

struct restarts {
    struct service service;
    struct listener *listener;
    int channel, process; /* of the tracer, from when it is first needed */
    struct tracer own;    /* if this process is the tracer, */
    struct watch stops;   /* with a signalfd for SIGCHLD */
};

static void stops_arrived(struct watch *watch, uint32_t events)
{
    struct restarts *self = OWNER_OF(watch, struct restarts, stops);
    struct signalfd_siginfo info;
    ARENA_SCOPE;
    READING_STEP;

    (void)events;
    /* The rest wait until the loop has seen to everything else. */
    if (read(watch->fd, &info, sizeof info) > 0 && serve_stops(&self->own))
        raise(SIGCHLD);
}

/* If so, the call is answered. */
static bool trace_here(struct restarts *self, const struct call *call)
{
    if (self->stops.fd < 0) {
        self->stops.fd = TRACING_HELPS ? open_stop_signals() : -1;
        if (self->stops.fd < 0 || loop_watch(self->listener->loop, &self->stops, EPOLLIN) < 0) {
            fd_close(&self->stops.fd);
            return false;
        }
    }
    serve_call(&self->own, call);
    return true;
}

/* Nobody else can reap a tracee. A pid stays its own for as long as it is traced. */
static void end_tracees(struct tracer *self)
{
    const int peek = WEXITED | WNOHANG | WNOWAIT | TRACEES;
    int status;

    list_each (tracee, &self->tracees)
        if (waitid(P_PID, (id_t)tracee->thread, &(siginfo_t){0}, peek) == 0)
            kill(tracee->thread, SIGKILL);
    for (pid_t thread; (thread = waitpid(-1, &status, TRACEES)) > 0;)
        if (WIFSTOPPED(status) && kill(thread, SIGKILL) == 0)
            ptrace(PTRACE_DETACH, thread, 0, 0L);
}

static int start_tracer(struct restarts *self)
{
    pid_t pid = TRACING_HELPS ? channel_fork(&self->channel) : -1;

    if (pid == 0)
        _exit(tracer_main(self->listener, self->channel));
    if (pid < 0)
        return -1;
    self->process = (int)syscall(SYS_pidfd_open, pid, 0);
    return 0;
}

/* If so, the tracer answers the call. */
static bool pass_to_tracer(const struct restarts *self, const struct call *call)
{
    return self->channel >= 0 &&
           send(self->channel, call, sizeof *call, MSG_NOSIGNAL | MSG_DONTWAIT) > 0;
}

static bool is_dash(pid_t thread)
{
    const char *program = link_read(AT_FDCWD, thread_path(thread, "exe").text);

    return program && strcmp(path_name(program), "dash") == 0;
}

/*
 * dash, the usual /bin/sh, always handles SIGCHLD, and tracing slows its scripts. It waits for
 * children in sigsuspend(), which no flag restarts, and repeats a read that SIGCHLD interrupts. So
 * its handler can simply have SA_RESTART. The struct is the C library's own copy.
 */
static bool add_restart_flag(const struct call *call, struct action action)
{
    READING_STEP;

    if (call->arguments[0] != SIGCHLD || !is_dash(call->thread))
        return false;
    OWNED_FD memory = open(thread_path(call->thread, "mem").text, O_WRONLY | O_CLOEXEC);
    if (memory < 0 || !call_is_waiting(call))
        return false;
    action.flags |= SA_RESTART;
    return pwrite(memory, &action, sizeof action, (off_t)call->arguments[1]) == sizeof action;
}

static bool needs_tracing(const struct call *call)
{
    struct action action;

    if (thread_read(call->thread, call->arguments[1], &action, sizeof action) < 0)
        return false;
    if (action.handler <= (uintptr_t)SIG_IGN || action.flags & SA_RESTART)
        return false;
    return !add_restart_flag(call, action);
}

static bool begins_tracing(uint64_t request)
{
    return request == PTRACE_TRACEME || request == PTRACE_ATTACH || request == PTRACE_SEIZE;
}

static void take(struct service *service, const struct call *call)
{
    struct restarts *self = OWNER_OF(service, struct restarts, service);
    bool is_passed = false;

    if (self->listener->spec->private_root)
        is_passed = (call->number == SYS_ptrace ? begins_tracing(call->arguments[0])
                                                : needs_tracing(call)) &&
                    trace_here(self, call);
    else if (call->number == SYS_ptrace)
        is_passed = begins_tracing(call->arguments[0]) && pass_to_tracer(self, call);
    else if (needs_tracing(call) && (self->channel >= 0 || start_tracer(self) == 0))
        is_passed = pass_to_tracer(self, call);
    if (!is_passed)
        call_continue(call);
}

static void stop(struct service *service, bool has_successor)
{
    struct restarts *self = OWNER_OF(service, struct restarts, service);

    if (!has_successor && self->process >= 0) {
        shutdown(self->channel, SHUT_RDWR);
        fd_is_ready(self->process, POLLIN, PATIENCE_MS);
        waitid(P_PIDFD, self->process, &(siginfo_t){0}, WEXITED | WNOHANG);
    }
    if (!has_successor && self->stops.fd >= 0)
        end_tracees(&self->own);
    free(self->own.tracees.items);
    self->own = (struct tracer){0};
    loop_close_watch(self->listener->loop, &self->stops);
    fd_close(&self->channel);
    fd_close(&self->process);
}

/* A plain step traps a call only for a rare argument, such as an ACL or a setuid bit. */
static bool traps_everyday_calls(const struct traps *traps)
{
    for (size_t i = 0; i < traps->count; i++)
        if (!traps->calls[i].bits)
            return true;
    return false;
}

struct service *restarts_new(struct listener *listener)
{
    struct traps *traps = listener->traps;

    if (!traps_everyday_calls(traps))
        return NULL;
    struct restarts *self = arena_alloc(sizeof *self);
    self->service = (struct service){
        .operations = 1U << OP_SIGACTION | 1U << OP_PTRACE, .take = take, .stop = stop};
    self->listener = listener;
    self->channel = self->process = -1;
    self->own.listener = listener;
    self->stops = (struct watch){.fd = -1, .ready = stops_arrived};
    /* Where every open and stat is trapped, a Ctrl-C would often fail one. */
    traps->untrapped_signals =
        SYNCHRONOUS_SIGNALS | (listener->spec->private_root ? 0 : TERMINAL_SIGNALS);
    /* This leaves out most of the requests that a debugger makes for each step of its tracee. */
    traps_add(traps, (struct trapped_call){.number = SYS_ptrace,
                                           .bits = ~(uint32_t)(PTRACE_ATTACH | PTRACE_SEIZE)});
    return &self->service;
}
