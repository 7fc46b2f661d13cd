#include "broker/restarter.h"

#if RESTARTER_IS_POSSIBLE

#include "util/fd.h"

#include <dirent.h>
#include <errno.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <stdio.h>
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
    STOPS_AT_ONCE = 64,
    DEEPEST_NAMESPACE = 32,
    /* A child of vfork() only goes on to execve, so it is spared the stops. */
    TRACE_OPTIONS =
        PTRACE_O_TRACEFORK | PTRACE_O_TRACECLONE | PTRACE_O_TRACEEXEC | PTRACE_O_TRACEEXIT,
};

struct tracee {
    pid_t thread;
    bool is_leaving;    /* it is given up at its next stop */
    struct call attach; /* the call that waits for that, if its `calls` is set */
};

struct restarter {
    const struct listener *listener;
    LIST(struct tracee) tracees;
};

static struct tracee *find_tracee(const struct restarter *self, pid_t thread)
{
    list_each (tracee, &self->tracees)
        if (tracee->thread == thread)
            return tracee;
    return NULL;
}

static void remember(struct restarter *self, pid_t thread)
{
    if (!find_tracee(self, thread))
        list_push(&self->tracees, (struct tracee){.thread = thread});
}

static void forget(struct restarter *self, pid_t thread)
{
    struct tracee *tracee = find_tracee(self, thread);

    if (!tracee)
        return;
    if (tracee->attach.listener)
        call_answer(&tracee->attach, 0);
    *tracee = self->tracees.items[--self->tracees.count];
}

/* Whether an open could wait for the other end of a FIFO. */
static bool opens_fifo(const struct call *call)
{
    int at = call->number == SYS_openat || call->number == SYS_openat2;
    char path[PATH_MAX];
    struct stat status;

    if (!at && call->number != SYS_open && call->number != SYS_creat)
        return false;
    bool has_flags = call->number == SYS_open || call->number == SYS_openat;
    if (has_flags && call->arguments[at + 1] & (O_RDWR | O_NONBLOCK))
        return false;
    if (call_read_path(call, call->arguments[at], path) < 0)
        return false;
    OWNED_FD folder =
        path[0] == '/' ? -1 : call_open_folder(call, at ? (int)call->arguments[0] : AT_FDCWD);
    OWNED_FD file = path[0] == '/' ? open_in_root(call->listener->sandbox.root, path, O_PATH)
                                   : openat(folder, path, O_PATH | O_CLOEXEC);
    return fstat(file, &status) == 0 && S_ISFIFO(status.st_mode);
}

/* A call that can wait outside too keeps its EINTR, on which a program's time-out may rest. */
static bool waited_only_for_sbx(const struct call *call)
{
    const struct listener *listener = call->listener;
    const struct notify *notify = listener->notify;

    if (call->number == SYS_rt_sigaction)
        return true;
    if (notify->holds_refusals &&
        notify_verdict(&listener->filter, call->number, call->arguments) != SECCOMP_RET_ALLOW)
        return true;
    for (size_t i = 0; i < notify->count; i++)
        if (notify->calls[i].number == call->number)
            return call->number != SYS_connect && !opens_fifo(call);
    return false;
}

/* For a thread that has stopped on its way to take a signal. */
static void arrange_restart(const struct listener *listener, pid_t thread, int signal)
{
    struct user_regs_struct r;

    if (ptrace(PTRACE_GETREGS, thread, 0, &r) < 0 || (int)r.orig_rax < 0)
        return;
    struct call call = {.listener = listener,
                        .thread = thread,
                        .number = (int)r.orig_rax,
                        .arguments = {r.rdi, r.rsi, r.rdx, r.r10, r.r8, r.r9}};
    long long was = (long long)r.rax, result = was;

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

static pid_t event_thread(pid_t thread)
{
    unsigned long other = 0;

    ptrace(PTRACE_GETEVENTMSG, thread, 0, &other);
    return (pid_t)other;
}

/* Its parent may attach to it before it first stops. It may also have come and gone already. */
static void remember_child(struct restarter *self, pid_t child)
{
    const int peek = WEXITED | WSTOPPED | WNOHANG | WNOWAIT | __WALL;

    if (waitid(P_PID, (id_t)child, &(siginfo_t){0}, peek) == 0)
        remember(self, child);
}

static void resume(struct restarter *self, pid_t thread, int status)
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
    if (event == PTRACE_EVENT_EXEC || event == PTRACE_EVENT_EXIT ||
        find_tracee(self, thread)->is_leaving) {
        ptrace(PTRACE_DETACH, thread, 0, delivered);
        forget(self, thread);
    } else {
        ptrace(is_group_stop ? PTRACE_LISTEN : PTRACE_CONT, thread, 0, delivered);
    }
}

/* It fails for a thread that is traced already. */
static bool seize(struct restarter *self, pid_t thread)
{
    if (ptrace(PTRACE_SEIZE, thread, 0, (long)TRACE_OPTIONS) < 0)
        return false;
    remember(self, thread);
    return true;
}

/* The threads of a process share its handlers. */
static void seize_process(struct restarter *self, const struct call *call)
{
    char path[64];

    snprintf(path, sizeof path, "/proc/%d/task", call->thread);
    DIR *threads = opendir(path);
    if (!threads)
        return;
    /* A thread that is not yet traced may start another meanwhile. */
    for (bool has_new = call_is_waiting(call) && seize(self, call->thread); has_new;) {
        has_new = false;
        for (const struct dirent *entry; (entry = readdir(threads));) {
            pid_t thread = (pid_t)strtol(entry->d_name, NULL, 10);
            has_new |= thread > 0 && !find_tracee(self, thread) && seize(self, thread);
        }
        rewinddir(threads);
    }
    closedir(threads);
}

/* A thread's number in each PID namespace, from ours inwards. Returns how many there are. */
static size_t read_numbers(pid_t thread, pid_t numbers[DEEPEST_NAMESPACE])
{
    BUFFER(status, 1 << 20);
    char path[64];
    size_t count = 0;

    snprintf(path, sizeof path, "/proc/%d/status", thread);
    if (file_read(AT_FDCWD, path, &status) < 0)
        return 0;
    char *at = strstr(buffer_string(&status), "\nNSpid:");
    if (!at)
        return 0;
    for (at += strlen("\nNSpid:"); *at == '\t' && count < DEEPEST_NAMESPACE;)
        numbers[count++] = (pid_t)strtol(at, &at, 10);
    return count;
}

/* The thread that a call of ptrace() wants to be traced, if it is one of ours. */
static struct tracee *find_wanted(const struct restarter *self, const struct call *call)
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
static void make_way(struct restarter *self, const struct call *call)
{
    struct tracee *wanted = find_wanted(self, call);

    if (!wanted || ptrace(PTRACE_INTERRUPT, wanted->thread, 0, 0L) < 0) {
        call_answer(call, 0);
        return;
    }
    wanted->is_leaving = true;
    /* The caller itself cannot stop while its call is held. It stops, and then calls again. */
    if (wanted->thread == call->thread) {
        call_finish(call, RESTART_ALWAYS);
        return;
    }
    if (wanted->attach.listener)
        call_answer(&wanted->attach, 0);
    wanted->attach = *call;
}

/* Returns false at the channel's end. */
static bool serve_call(struct restarter *self, int channel)
{
    struct call call;

    if (read(channel, &call, sizeof call) != sizeof call)
        return false;
    if (call.number == SYS_ptrace) {
        make_way(self, &call);
        return true;
    }
    seize_process(self, &call);
    call_answer(&call, 0);
    return true;
}

/* Returns true if more may be waiting: a storm of signals must not starve the channel. */
static bool serve_stops(struct restarter *self)
{
    for (int i = 0, status; i < STOPS_AT_ONCE; i++) {
        pid_t thread = waitpid(-1, &status, __WALL | WNOHANG);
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
    return signalfd(-1, &children, SFD_NONBLOCK);
}

int restarter_run(const struct listener *listener, int channel)
{
    struct restarter self = {.listener = listener};
    const int kept[] = {channel, listener->watch.fd, listener->sandbox.root};
    struct signalfd_siginfo info;

    fd_close_others(0, kept, COUNT(kept));
    setsid();
    prctl(PR_SET_NAME, "sbx-restarter", 0, 0, 0);
    struct pollfd ready[] = {{channel, POLLIN, 0}, {open_stop_signals(), POLLIN, 0}};
    /* The first call waits for an answer whatever else fails. */
    if (!serve_call(&self, channel) || ready[1].fd < 0 || chdir("/") < 0)
        return 1;
    for (bool has_more = false;; has_more = serve_stops(&self)) {
        if (TEMP_FAILURE_RETRY(poll(ready, COUNT(ready), has_more ? 0 : -1)) < 0)
            return 1;
        if (ready[0].revents && !serve_call(&self, channel))
            return 0;
        if (ready[1].revents && read(ready[1].fd, &info, sizeof info) < 0 && errno != EAGAIN)
            return 1;
    }
}

#else

int restarter_run(const struct listener *listener, int channel)
{
    (void)listener;
    (void)channel;
    return 1;
}

#endif
