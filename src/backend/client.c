#include "backend/client.h"

#include "util/fd.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    KILL_PATIENCE_MS = 2000,
    PING_PATIENCE_MS = 10000,
};

struct executor_client client_new(int socket, bool relays)
{
    return (struct executor_client){
        .connection = connection_new(socket, EXECUTOR_PROTOCOL, EXECUTOR_MOST_REPORT),
        .relays = relays,
        .relayed_terminal = {-1, -1},
    };
}

/* ---- Reports ---- */

/* Whether it is a frame that an executor may send. */
static bool parse_report(const struct frame *frame, struct client_report *report)
{
    struct unpack in = frame->payload;
    const uint32_t type = frame->header.type;

    if (frame->header.version != EXECUTOR_PROTOCOL || type < FRAME_READY || type > FRAME_DONE)
        return false;
    report->type = type;
    unpack_value(&in, report->status);
    error_set(&report->error, "%s", (type == FRAME_FAILED ? unpack_string(&in) : NULL) ?: "");
    report->error.code = report->status.code;

    const int32_t number = report->status.number;
    report->rest = in;
    if (in.is_short || (in.left && type != FRAME_DONE) || number < 0)
        return false;
    if (type == FRAME_FAILED)
        return number <= FAILED_RUNNING && report->error.text[0];
    if (type == FRAME_READY || type == FRAME_STARTED)
        return number > 0;
    if (type == FRAME_BACKGROUND || type == FRAME_EXITED)
        return WIFEXITED(number) || (WIFSIGNALED(number) && WTERMSIG(number) < NSIG);
    return true;
}

static void make_lost(struct client_report *report, int problem)
{
    *report = (struct client_report){.type = FRAME_LOST};
    errno = problem;
    if (problem == EMFILE)
        error_set_errno(&report->error, "cannot take the sandbox's descriptors (raise ulimit -n)");
    else if (problem)
        error_set_errno(&report->error, "cannot hear from the sandbox");
    else
        error_set(&report->error, "the sandbox's first process died too early");
}

/* With `frame` NULL, errno says why. Returns false if there is nothing to report. */
static bool check_frame(struct executor_client *self, struct frame *frame,
                        struct client_report *report)
{
    /* Another kernel has none to give. A listener comes from its process, before that runs it. */
    if (frame && self->relays && frame->header.type != FRAME_LISTENER)
        channel_close_fds(&frame->fds);
    if (frame && frame->header.type >= FRAME_DATA && streams_take(&self->streams, frame))
        return false;
    if (!frame || !parse_report(frame, report))
        make_lost(report, frame ? EPROTO : errno);

    const enum executor_frame type = report->type;
    if (type == FRAME_READY && !self->pid)
        self->pid = report->status.number;
    if (type == FRAME_USAGE || type == FRAME_BACKGROUND || type == FRAME_EXITED)
        self->usage = report->status.usage;
    /* A caller may take a failure to start as leave to run the command again. */
    if (type == FRAME_FAILED && self->has_started)
        report->status.number = FAILED_RUNNING;
    if (type == FRAME_STARTED && self->has_started)
        make_lost(report, EPROTO);
    self->has_started |= type == FRAME_STARTED;
    self->has_exited |= type == FRAME_EXITED;
    self->is_over |= type == FRAME_EXITED || type == FRAME_FAILED || report->type == FRAME_LOST;
    if (self->is_over)
        connection_unwatch(&self->connection);
    return true;
}

/* gVisor turns O_NONBLOCK on in whatever it is passed, and the caller shares that flag. */
static void return_lent_descriptors(struct executor_client *self)
{
    for (; self->lent.count; self->lent.count--) {
        struct lent_descriptor *lent = &self->lent.items[self->lent.count - 1];
        fcntl(lent->fd, F_SETFL, lent->flags);
        fd_close(&lent->fd);
    }
}

static void report_ending_if_due(struct executor_client *self)
{
    if (!self->is_ending_due || !streams_are_written(&self->streams))
        return;
    self->is_ending_due = false;
    return_lent_descriptors(self);
    self->heard(self, &self->ending, &(struct channel_fds){0});
}

static void stream_has_advanced(struct stream *stream)
{
    report_ending_if_due(OWNER_OF(stream->connection, struct executor_client, connection));
}

static void frame_arrived(struct connection *connection, struct frame *frame)
{
    struct executor_client *self = OWNER_OF(connection, struct executor_client, connection);
    struct channel_fds none = {0}, *fds = frame ? &frame->fds : &none;
    struct client_report report;

    if (!check_frame(self, frame, &report))
        return;
    if (report.type == FRAME_STARTED && self->relayed_terminal[PTY_MASTER] >= 0)
        for (; fds->count < PTY_ENDS; fds->count++)
            fds->items[fds->count] = fd_take(&self->relayed_terminal[fds->count]);
    if (report.type == FRAME_BACKGROUND || report.type == FRAME_EXITED) {
        self->ending = report;
        self->is_ending_due = true;
        report_ending_if_due(self);
    } else if (report.type != FRAME_READY && report.type != FRAME_DONE) {
        self->heard(self, &report, fds);
    }
    channel_close_fds(fds);
}

int client_watch(struct executor_client *self, struct loop *loop,
                 void (*heard)(struct executor_client *, const struct client_report *,
                               struct channel_fds *))
{
    self->heard = heard;
    return connection_watch(&self->connection, loop, frame_arrived);
}

void client_close(struct executor_client *self)
{
    self->is_ending_due = false;
    streams_close(&self->streams);
    return_lent_descriptors(self);
    connection_close(&self->connection);
}

int client_await(struct executor_client *self, enum executor_frame type,
                 struct client_report *report, struct channel_fds *fds, int patience_ms)
{
    const uint64_t due_ms = patience_ms < 0 ? UINT64_MAX : clock_ms() + patience_ms;
    struct frame frame;
    int got = 0;

    do {
        /* The frames of a stream may never stop coming. */
        errno = ETIMEDOUT;
        got = got && clock_ms() > due_ms ? -1
                                         : connection_wait(&self->connection, &frame, patience_ms);
        if (got == 0)
            errno = 0;
    } while (!check_frame(self, got > 0 ? &frame : NULL, report));

    if (got > 0 && fds)
        *fds = frame.fds;
    else if (got > 0)
        channel_close_fds(&frame.fds);
    if (report->type != type && !report->error.text[0])
        error_set(&report->error, "the sandbox has ended, or answers out of turn");
    return report->type == type ? 0 : -1;
}

int client_output_problem(const struct executor_client *self)
{
    list_each (stream, &self->streams)
        if (stream->problem && stream->number != TERMINAL_STREAM)
            return stream->problem;
    return 0;
}

/* ---- Requests ---- */

static int send_request(struct executor_client *self, enum executor_frame type, int32_t number,
                        const struct channel_fds *fds)
{
    const struct executor_request request = {number, ++self->serial};

    return connection_send(&self->connection, type, &request, sizeof request, fds);
}

void client_tell(struct executor_client *self, enum executor_frame type, int32_t number)
{
    send_request(self, type, number, NULL);
    /* The command has ended already, and whoever signals it will not wait for its output. */
    if (self->is_ending_due && type != FRAME_RESIZE && number != SIGCONT && number != SIGSTOP &&
        number != SIGWINCH) {
        streams_close(&self->streams);
        report_ending_if_due(self);
    }
}

void client_kill(struct executor_client *self)
{
    const uint64_t due_ms = clock_ms() + KILL_PATIENCE_MS;
    struct client_report report;

    if (!self->is_over)
        send_request(self, FRAME_SIGNAL_ALL, SIGKILL, NULL);
    for (uint64_t now; !self->is_over && (now = clock_ms()) < due_ms;)
        client_await(self, FRAME_EXITED, &report, NULL, (int)(due_ms - now));
}

static int ask(struct executor_client *self, enum executor_frame type, int32_t number,
               struct unpack *rest, struct error *error)
{
    const uint64_t due_ms =
        clock_ms() + (type == FRAME_PING ? PING_PATIENCE_MS : CLIENT_PATIENCE_MS);
    struct client_report report;

    send_request(self, type, number, NULL);
    /* The answer to a request that was only told may come first. */
    for (uint64_t now; (now = clock_ms()) < due_ms;) {
        if (client_await(self, FRAME_DONE, &report, NULL, (int)(due_ms - now)) < 0) {
            *error = report.error;
            return -1;
        }
        *rest = report.rest;
        if (report.status.serial == self->serial)
            return report.status.number;
    }
    return fail(error, "the sandbox does not answer");
}

int client_ask(struct executor_client *self, enum executor_frame type, int32_t number,
               struct error *error)
{
    return ask(self, type, number, &(struct unpack){0}, error);
}

int client_list_processes(struct executor_client *self, int32_t first, struct unpack *page,
                          struct error *error)
{
    return ask(self, FRAME_COUNT, first, page, error);
}

int client_open_session(struct executor_client *self, int32_t id, struct error *error)
{
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return fail_errno(error, "cannot make a socket for the step");
    OWNED_FD ours = ends[0];
    OWNED_FD theirs = ends[1];
    if (send_request(self, FRAME_OPEN_SESSION, id, &(struct channel_fds){{theirs}, 1}) < 0)
        return fail_errno(error, "cannot start a step");
    return fd_take(&ours);
}

void client_resize(struct executor_client *self)
{
    struct winsize size;

    if (self->relays && self->streams.count && self->streams.items[TERMINAL_STREAM].connection &&
        ioctl(self->streams.items[TERMINAL_STREAM].watch.fd, TIOCGWINSZ, &size) == 0)
        client_tell(self, FRAME_RESIZE, (int32_t)((uint32_t)size.ws_row << 16 | size.ws_col));
}

/* ---- Starting a command ---- */

static struct stream *relay(struct executor_client *self, uint32_t number, int fd, bool reads)
{
    struct stream *stream = stream_open(&self->streams, number, &self->connection, fd, reads);

    if (stream)
        stream->has_advanced = stream_has_advanced;
    return stream;
}

/* The supervisor gets a raw pseudo-terminal, and the one inside does the editing and the echo. */
static int relay_terminal(struct executor_client *self, struct exec_options options,
                          struct error *error)
{
    cfmakeraw(&options.modes);
    const int slave = pty_open(&options, true, self->relayed_terminal, error);

    if (slave < 0)
        return -1;
    if (fcntl(slave, F_SETFL, O_NONBLOCK) < 0 || !relay(self, TERMINAL_STREAM, slave, true))
        return fail_errno(error, "cannot relay the step's terminal");
    return 0;
}

/* gVisor would write at an offset of its own, and the caller shares the file's. */
static int relay_file(struct executor_client *self, const struct exec_spec *exec,
                      struct exec_descriptor *descriptor, const struct stat *file, int flags)
{
    struct stream *streams = self->streams.items;
    uint32_t number = TERMINAL_STREAM + 1;

    /* One stream for each file, so that after 2>&1 the two keep their order. */
    while (streams[number].connection &&
           !fds_have_same_file(streams[number].watch.fd, descriptor->source))
        number++;
    descriptor->via = VIA_STREAM;
    descriptor->stream = number;
    if (streams[number].connection)
        return 0;
    if (!relay(self, number, fcntl(descriptor->source, F_DUPFD_CLOEXEC, 0), false))
        return -1;
    const rlim_t at = flags & O_APPEND ? file->st_size : lseek(descriptor->source, 0, SEEK_CUR);
    list_each (limit, &exec->limits)
        if (limit->resource == RLIMIT_FSIZE)
            streams[number].room = limit->value > at ? limit->value - at : 0;
    return 0;
}

/* Makes a descriptor fit to hand to another kernel. `*own` gets one that the caller must close. */
static int adapt(struct executor_client *self, const struct exec_spec *exec,
                 struct exec_descriptor *descriptor, int *own)
{
    const int fd = descriptor->source, flags = fcntl(fd, F_GETFL), access = flags & O_ACCMODE;
    const bool is_output =
        descriptor->number == STDOUT_FILENO || descriptor->number == STDERR_FILENO;
    struct stat status;

    if (flags < 0 || fstat(fd, &status) < 0)
        return -1;
    if (S_ISREG(status.st_mode) && (access == O_WRONLY || (access == O_RDWR && is_output)))
        return relay_file(self, exec, descriptor, &status, flags);
    if (S_ISREG(status.st_mode))
        descriptor->offset = lseek(fd, 0, SEEK_CUR);
    /* A pipe that is opened anew has flags of its own. */
    if (S_ISFIFO(status.st_mode))
        *own = open(fd_path(fd).text, access | O_NONBLOCK | O_CLOEXEC);
    if (*own >= 0) {
        descriptor->source = *own;
        return fcntl(*own, F_SETFL, flags);
    }
    const int kept = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    if (kept >= 0)
        list_push(&self->lent, (struct lent_descriptor){kept, flags});
    return kept;
}

static int send_exec(struct executor_client *self, enum executor_frame type,
                     const struct exec_spec *exec)
{
    struct channel_fds fds = {0};
    BUFFER(out, PACK_LIMIT);

    list_each (descriptor, &exec->descriptors) {
        if (descriptor->via != VIA_PASSING)
            continue;
        if (fds.count == CHANNEL_MAX_FDS / 2) {
            if (connection_send(&self->connection, FRAME_DESCRIPTORS, NULL, 0, &fds) < 0)
                return -1;
            fds.count = 0;
        }
        fds.items[fds.count++] = descriptor->source;
    }
    exec_spec_pack(exec, &out);
    return connection_send_pack(&self->connection, type, &out, &fds);
}

/* gVisor numbers the cores that it was started on from 0, so only their count can be passed on. */
static struct caller_state *with_cores_renumbered(const struct caller_state *caller)
{
    struct caller_state *state = arena_alloc(sizeof *state);

    *state = *caller;
    CPU_ZERO(&state->cpus);
    for (int core = 0; core < CPU_COUNT(&caller->cpus); core++)
        CPU_SET(core, &state->cpus);
    return state;
}

int client_exec(struct executor_client *self, enum executor_frame type,
                const struct exec_spec *exec, struct error *error)
{
    struct exec_spec sent = *exec;
    LIST(int) opened = {0};
    int result = 0;

    if (self->relays) {
        self->streams = streams_new(exec->descriptors.count + 1);
        if (exec->options.has_terminal && relay_terminal(self, exec->options, error) < 0)
            return -1;
    }
    if (self->relays && exec->caller)
        sent.caller = with_cores_renumbered(exec->caller);
    sent.descriptors = (__typeof__(sent.descriptors)){0};
    list_each (given, &exec->descriptors) {
        struct exec_descriptor descriptor = *given;
        int own = -1;
        if (self->relays && given->via == VIA_PASSING && adapt(self, exec, &descriptor, &own) < 0)
            result = fail_errno(error, "cannot hand descriptor %d to the step", given->number);
        list_push(&opened, own);
        list_push(&sent.descriptors, descriptor);
    }
    /* If the executor has gone, its last report says why. */
    if (result == 0 && send_exec(self, type, &sent) < 0 && errno != EPIPE && errno != ECONNRESET)
        result = fail_errno(error, "cannot send the command to the sandbox");
    list_each (fd, &opened)
        fd_close(fd);
    return result;
}
