#include "executor/executor.h"

#include "executor/command.h"
#include "executor/processes.h"
#include "executor/pty.h"
#include "executor/stream.h"
#include "util/fd.h"

#include <errno.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    USAGE_PERIOD_MS = 50,
    REFREEZE_MS = 250, /* a stopped process can have set a timer to continue it */
};

/* There is one in a process. */
static struct executor {
    struct executor_setup setup;
    struct loop loop;
    struct connection connection;
    struct watch child_events;
    struct timer usage_timer, refreeze_timer;
    struct processes processes;
    struct exec_spec exec;
    LIST(int) passed; /* descriptors for the next exec spec */
    struct streams streams;
    int terminal; /* its slave, or -1 */
    bool is_session, is_confined, is_winding_down, has_background;
    bool is_suspended; /* by its client, who need not be told that the command has stopped */
    enum executor_failure failure;
    struct error error; /* unless it is empty, the executor ends with FRAME_FAILED */
} self;

static int report(uint32_t type, struct executor_status status, const struct channel_fds *fds)
{
    return connection_send(&self.connection, type, &status, sizeof status, fds);
}

static void report_with_usage(uint32_t type)
{
    const bool with_living = type == FRAME_USAGE && self.exec.options.usage == REPORT_PERIODICALLY;

    /* A client that is stopped reads nothing, and needs only the latest. */
    if (type != FRAME_USAGE || !self.connection.outbox.length)
        report(type,
               (struct executor_status){.number = self.processes.wait_status,
                                        .usage = processes_usage(&self.processes, with_living)},
               NULL);
}

static void send_failure(struct connection *connection, enum executor_failure failure,
                         const struct error *error)
{
    const struct executor_status status = {.number = failure, .code = error->code};
    BUFFER(out, EXECUTOR_MOST_REPORT);

    pack_value(&out, status);
    pack_string(&out, error->text);
    connection_send_pack(connection, FRAME_FAILED, &out, NULL);
}

void executor_refuse(int socket, const struct error *error)
{
    struct connection connection = connection_new(socket, EXECUTOR_PROTOCOL, 0);

    send_failure(&connection, FAILED_SETUP, error);
    _exit(0);
}

/* Kills what is left, says how it all ended, and exits. */
__attribute__((noreturn)) static void finish(void)
{
    bool is_empty = true;

    if (self.processes.executor != 1) {
        is_empty = processes_kill_others(&self.processes);
    } else {
        kill(-1, SIGKILL);
        /* Landlock keeps a confined executor's signals from a service. That dies with PID 1. */
        while (!self.is_confined && processes_reap(&self.processes))
            waitid(P_ALL, 0, &(siginfo_t){0}, WEXITED | WNOWAIT | __WALL);
    }
    streams_flush(&self.streams);
    if (self.error.text[0])
        send_failure(&self.connection, self.failure, &self.error);
    else
        report_with_usage(FRAME_EXITED);
    connection_flush(&self.connection, -1);
    /* After a failure, its parent kills what this executor could not. */
    _exit(is_empty ? 0 : EXIT_ERROR);
}

/* ---- The command's terminal ---- */

static void signal_foreground(int signal)
{
    const pid_t group = self.terminal >= 0 ? tcgetpgrp(self.terminal) : -1;
    const pid_t command = self.processes.command;
    /* A terminal keeps the number of a group that has ended. */
    const bool is_own =
        group > 1 && (group == command || processes_have_group(&self.processes, group));

    if (kill(is_own ? -group : -command, signal) < 0)
        kill(command, signal);
}

static int signal_of_key(const struct termios *modes, cc_t key)
{
    if (!(modes->c_lflag & ISIG) || key == _POSIX_VDISABLE)
        return 0;
    if (key == modes->c_cc[VINTR])
        return SIGINT;
    if (key == modes->c_cc[VQUIT])
        return SIGQUIT;
    return key == modes->c_cc[VSUSP] ? SIGTSTP : 0;
}

/* As write(), to a relayed terminal. Not every gVisor turns keys into signals, so this does. */
static ssize_t type_keys(int master, const void *bytes, size_t length)
{
    const cc_t *keys = bytes;
    struct termios modes = {0};
    size_t plain = 0;

    tcgetattr(self.terminal, &modes);
    while (plain < length && !signal_of_key(&modes, keys[plain]))
        plain++;
    if (plain)
        return write(master, keys, plain);
    if (!self.processes.has_ended)
        signal_foreground(signal_of_key(&modes, keys[0]));
    return 1;
}

/* `sent` gets the ends that go to the client. */
static int open_terminal(struct channel_fds *sent)
{
    int *ends = sent->items;

    self.terminal = pty_open(&self.exec.options, !self.setup.relays, ends, &self.error);
    if (self.terminal < 0)
        return -1;
    if (ioctl(self.terminal, TIOCSCTTY, 0) < 0)
        return fail_errno(&self.error, "cannot give the step its terminal");
    if (!self.setup.relays) {
        sent->count = PTY_ENDS;
        return 0;
    }
    fd_close(&ends[PTY_SLAVE]);
    struct stream *stream =
        stream_open(&self.streams, TERMINAL_STREAM, &self.connection, ends[PTY_MASTER], true);
    if (!stream)
        return fail_errno(&self.error, "cannot relay the step's terminal");
    stream->write = type_keys;
    return 0;
}

static void resize_terminal(uint32_t size)
{
    const struct winsize window = {.ws_row = (uint16_t)(size >> 16), .ws_col = (uint16_t)size};

    if (ioctl(self.terminal, TIOCSWINSZ, &window) == 0 && !self.processes.has_ended)
        signal_foreground(SIGWINCH);
}

/* ---- Starting a command ---- */

/* Returns the end that the command writes to, or -1 and errno. */
static int open_relayed_pipe(uint32_t number)
{
    int ends[2];

    if (pipe2(ends, O_CLOEXEC) < 0 || fcntl(ends[0], F_SETFL, O_NONBLOCK) < 0)
        return -1;
    return stream_open(&self.streams, number, &self.connection, ends[0], true) ? ends[1] : -1;
}

/* For each of the exec spec's descriptors, what is to go there. Returns NULL on failure. */
static int *gather_descriptors(const struct exec_spec *exec)
{
    const size_t count = exec->descriptors.count, passed_count = self.passed.count;
    int *sources = arena_alloc((count + 1) * sizeof *sources);
    int *pipes = arena_alloc((count + 1) * sizeof *pipes);
    size_t next = 0;

    for (size_t i = 0; i < count; i++) {
        const struct exec_descriptor *each = &exec->descriptors.items[i];
        errno = EPROTO;
        if (each->via == VIA_PASSING) {
            sources[i] = next < passed_count ? self.passed.items[next++] : -1;
        } else if (each->via == VIA_TERMINAL) {
            sources[i] = self.terminal;
        } else if (each->stream >= self.streams.count) {
            sources[i] = -1;
        } else if (self.streams.items[each->stream].connection) {
            sources[i] = pipes[each->stream];
        } else {
            sources[i] = pipes[each->stream] = open_relayed_pipe(each->stream);
            list_push(&self.passed, sources[i]);
        }
        if (sources[i] < 0)
            return NULL;
    }
    return sources;
}

static pid_t spawn(const struct exec_spec *exec, bool is_service)
{
    const struct command command = {.exec = exec,
                                    .setup = &self.setup,
                                    .connection = &self.connection,
                                    .sources = gather_descriptors(exec),
                                    .terminal = self.terminal,
                                    .is_service = is_service};

    if (!command.sources)
        return fail_errno(&self.error, "cannot hand the command its descriptors");
    const pid_t pid = command_start(&command, &self.failure, &self.error);
    if (pid < 0)
        return -1;
    /* So that the other end of a pipe sees the command close it. */
    for (; self.passed.count; self.passed.count--)
        fd_close(&self.passed.items[self.passed.count - 1]);
    self.failure = is_service ? FAILED_SETUP : FAILED_RUNNING;
    /* A stage keeps a folder in view while it is in use, even if the host replaces it. */
    return chdir("/") < 0 ? fail_errno(&self.error, "cannot leave the current folder") : pid;
}

static void usage_is_due(struct timer *timer)
{
    report_with_usage(FRAME_USAGE);
    loop_after(&self.loop, timer, USAGE_PERIOD_MS);
}

static int start_command(struct unpack payload)
{
    struct channel_fds terminal = {0};

    if (self.processes.command || !exec_spec_parse(payload, &self.exec))
        return fail(&self.error, "the command did not arrive in the sandbox whole");
    self.streams = streams_new(self.exec.descriptors.count + 1);
    if (self.exec.options.has_terminal && open_terminal(&terminal) < 0)
        return -1;
    const pid_t pid = spawn(&self.exec, false);
    if (pid < 0)
        return -1;
    self.processes.command = pid;
    /* Otherwise the client has no use for it, and is spared the wake-up. */
    if (self.terminal >= 0 || self.setup.relays)
        if (report(FRAME_STARTED, (struct executor_status){.number = pid}, &terminal) < 0)
            return fail_errno(&self.error, "cannot pass on the step's terminal");
    channel_close_fds(&terminal);
    self.usage_timer.expired = usage_is_due;
    if (self.exec.options.usage == REPORT_PERIODICALLY)
        loop_after(&self.loop, &self.usage_timer, USAGE_PERIOD_MS);
    return 0;
}

static int start_service(struct unpack payload)
{
    struct exec_spec exec;

    if (!exec_spec_parse(payload, &exec))
        return fail(&self.error, "a service did not arrive in the sandbox whole");
    const pid_t pid = spawn(&exec, true);
    if (pid < 0)
        return -1;
    list_push(&self.processes.own, (struct own_child){.pid = pid});
    return 0;
}

/* ---- Sessions ---- */

__attribute__((noreturn)) static void become_session(int socket)
{
    struct executor_setup setup = {.socket = socket,
                                   .relays = self.setup.relays,
                                   .traces = self.setup.traces,
                                   .kept_fd = -1,
                                   .open_program = self.setup.open_program};
    /* By a pidfd the client learns this process's number outside, to put it in a cgroup. */
    struct channel_fds process = {{setup.relays ? -1 : (int)syscall(SYS_pidfd_open, getpid(), 0)},
                                  1};

    setup.ready_fds = setup.relays ? NULL : &process;
    if (setsid() >= 0 && (setup.traces || prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0))
        executor_serve(&setup);
    error_set_errno(&self.error, "cannot start a session in the box");
    executor_refuse(socket, &self.error);
}

static int open_session(int32_t id, const struct channel_fds *fds)
{
    const struct executor_setup *setup = &self.setup;
    struct error error;

    if (fds->count != 1)
        return fail(&self.error, "a step came without its socket");
    /* One Landlock domain for all, or no step could signal or inspect another's processes. */
    if (setup->confine && !self.is_confined && setup->confine(NULL, &self.error) < 0)
        executor_refuse(fds->items[0], &self.error);
    self.is_confined = setup->confine;

    const pid_t pid = fork();
    if (pid == 0)
        become_session(fds->items[0]);
    if (pid > 0) {
        list_push(&self.processes.own, (struct own_child){pid, id});
        return 0;
    }
    command_fail_to_fork(&error);
    struct connection refused = connection_new(fds->items[0], EXECUTOR_PROTOCOL, 0);
    send_failure(&refused, FAILED_SETUP, &error);
    buffer_free(&refused.outbox);
    return 0;
}

static int kill_strays(void)
{
    return processes_kill_others(&self.processes)
               ? 0
               : fail(&self.error, "the processes of a step could not all be killed");
}

/* Once it is no longer an own child, it is a stray like the processes that it started. */
static int kill_session(int32_t id)
{
    list_each (child, &self.processes.own)
        if (child->session == id)
            *child = self.processes.own.items[--self.processes.own.count];
    return kill_strays();
}

/* ---- Events ---- */

static void refreeze(struct timer *timer)
{
    processes_freeze(&self.processes, true);
    loop_after(&self.loop, timer, REFREEZE_MS);
}

static void signal_processes(uint32_t type, int signal)
{
    const bool is_running = self.processes.command && !self.processes.has_ended;

    if (type == FRAME_SIGNAL_COMMAND && is_running)
        kill(self.processes.command, signal);
    if (type == FRAME_SIGNAL_GROUP && is_running)
        signal_foreground(signal);
    if (type == FRAME_SIGNAL_ALL && signal == SIGKILL)
        finish();
    if (type == FRAME_SIGNAL_ALL || type == FRAME_WIND_DOWN) {
        self.is_suspended = signal == SIGSTOP;
        processes_signal(&self.processes, signal);
    }
    if (type == FRAME_WIND_DOWN) {
        self.is_winding_down = true;
        processes_signal(&self.processes, SIGCONT);
    }
}

/*
 * gVisor tells its file server of closed files by the hundred, but at once when one of them was
 * deleted. It keeps one such list for /tmp, and one for the rest of a box's files.
 */
static void release_files(void)
{
    static const char *const paths[] = {"/tmp/.sbx-release", "/var/tmp/.sbx-release"};

    for (size_t i = 0; i < COUNT(paths); i++) {
        int file = open(paths[i], O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
        unlink(paths[i]);
        fd_close(&file);
    }
}

static void report_processes(struct executor_status done, pid_t first)
{
    BUFFER(out, EXECUTOR_MOST_REPORT);

    done.number = processes_count(&self.processes);
    pack_value(&out, done);
    if (first > 0)
        processes_describe(&self.processes, first, &out);
    connection_send_pack(&self.connection, FRAME_DONE, &out, NULL);
}

static int obey_request(struct frame *frame)
{
    struct executor_request request;
    struct executor_status done = {0};

    unpack_value(&frame->payload, request);
    done.serial = request.serial;
    switch (frame->header.type) {
    case FRAME_SIGNAL_COMMAND ... FRAME_WIND_DOWN:
        signal_processes(frame->header.type, request.number);
        return 0;
    case FRAME_RESIZE:
        resize_terminal(request.number);
        return 0;
    case FRAME_OPEN_SESSION:
        return open_session(request.number, &frame->fds);
    case FRAME_KILL_SESSION:
        if (kill_session(request.number) < 0)
            return -1;
        break;
    case FRAME_FREEZE:
        processes_freeze(&self.processes, false);
        self.refreeze_timer.expired = refreeze;
        loop_after(&self.loop, &self.refreeze_timer, REFREEZE_MS);
        break;
    case FRAME_THAW:
        loop_cancel(&self.refreeze_timer);
        processes_thaw(&self.processes);
        return 0;
    case FRAME_COUNT:
        report_processes(done, request.number);
        return 0;
    case FRAME_RELEASE_FILES:
        release_files();
        break;
    case FRAME_PING:
        break;
    default:
        return fail(&self.error, "the sandbox got a request that it does not know");
    }
    report(FRAME_DONE, done, NULL);
    return 0;
}

static int obey(struct frame *frame)
{
    const uint32_t type = frame->header.type;

    if (frame->header.version != EXECUTOR_PROTOCOL)
        return fail(&self.error, "another version of sbx started this sandbox");
    if (type >= FRAME_DATA)
        return streams_take(&self.streams, frame) ? 0 : fail(&self.error, "a relay has broken");
    if (type > FRAME_DESCRIPTORS)
        return obey_request(frame);
    for (size_t i = 0; i < frame->fds.count; i++)
        list_push(&self.passed, fd_take(&frame->fds.items[i]));
    if (type == FRAME_SERVICE)
        return start_service(frame->payload);
    return type == FRAME_EXEC ? start_command(frame->payload) : 0;
}

static void frame_arrived(struct connection *connection, struct frame *frame)
{
    (void)connection;
    if (!frame && errno)
        error_set_errno(&self.error, "the sandbox cannot hear from sbx");
    if (!frame || obey(frame) < 0)
        finish();
    channel_close_fds(&frame->fds);
}

static void command_has_ended(void)
{
    const bool may_stay = self.is_session || self.is_winding_down;

    if (!may_stay || !processes_remain(&self.processes))
        finish();
    if (self.is_winding_down || self.has_background)
        return;
    self.has_background = true;
    streams_flush(&self.streams);
    report_with_usage(FRAME_BACKGROUND);
}

static void child_has_changed(struct watch *watch, uint32_t events)
{
    struct processes *processes = &self.processes;

    (void)events;
    if (read(watch->fd, &(struct signalfd_siginfo){0}, sizeof(struct signalfd_siginfo)) < 0 &&
        errno == EAGAIN)
        return;
    if (self.setup.keeper && getppid() != self.setup.keeper)
        finish();
    processes_reap(processes);
    /* In a box, SIGSTOP is a pause of the whole, which is nothing to the caller's shell. */
    const bool is_pause = self.is_session && processes->stop_signal == SIGSTOP;
    if (processes->stop_signal && self.terminal >= 0 && !self.is_suspended && !is_pause)
        report(FRAME_STOPPED, (struct executor_status){0}, NULL);
    processes->stop_signal = 0;
    if (processes->has_strays && kill_strays() < 0)
        finish();
    if (processes->has_ended)
        command_has_ended();
    if (self.exec.options.usage == REPORT_WHEN_REAPING)
        report_with_usage(FRAME_USAGE);
}

static int begin(void)
{
    struct channel_fds *fds = self.setup.ready_fds;
    sigset_t children;

    if (report(FRAME_READY, (struct executor_status){.number = self.processes.executor}, fds) < 0)
        return fail_errno(&self.error, "the sandbox cannot reach sbx");
    if (fd_close_others(0, (int[]){self.setup.socket, self.setup.kept_fd}, 2) < 0)
        return fail_errno(&self.error, "cannot close the sandbox's descriptors");
    if (loop_open(&self.loop, &self.error) < 0)
        return -1;
    sigemptyset(&children);
    sigaddset(&children, SIGCHLD);
    self.child_events.fd = signalfd(-1, &children, SFD_CLOEXEC | SFD_NONBLOCK);
    if (self.child_events.fd < 0 || loop_watch(&self.loop, &self.child_events, EPOLLIN) < 0)
        return fail_errno(&self.error, "cannot watch the step's processes");
    if (connection_watch(&self.connection, &self.loop, frame_arrived) < 0)
        return fail_errno(&self.error, "the sandbox cannot listen to sbx");
    return 0;
}

void executor_serve(const struct executor_setup *setup)
{
    const pid_t pid = getpid();

    self = (struct executor){
        .setup = *setup,
        .connection = connection_new(setup->socket, EXECUTOR_PROTOCOL, PACK_LIMIT),
        .child_events.ready = child_has_changed,
        .processes.executor = pid,
        .processes.traces = setup->traces,
        .processes.are_gvisor = setup->helper,
        .processes.are_on_host = setup->keeper,
        .terminal = -1,
        .is_session = setup->keeper ? setup->is_of_box_step : pid != 1,
    };
    if (setup->helper)
        list_push(&self.processes.own, (struct own_child){.pid = setup->helper});
    if (begin() == 0 && loop_run(&self.loop, &self.error) < 0)
        error_prefix(&self.error, "the sandbox ");
    finish();
}
