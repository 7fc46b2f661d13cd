#include "serve/mcp/job.h"

#include "util/escape.h"
#include "util/fd.h"
#include "util/front.h"
#include "util/say.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <termios.h>
#include <unistd.h>

enum {
    GRACE_MS = 1500, /* a client that closes the server waits two seconds for it */
    MOST_UNSENT = 8 << 20,
    MOST_RESULT = 64 << 20,
    CHUNK = 65536,
    MOST_LAST_CHUNKS = 64, /* more than a pipe holds */
    /* The child's descriptors, after those for each of the streams. */
    END_INPUT = JOB_STREAMS,
    END_TETHER,
    ENDS,
};

static struct loop loop;
static LIST_HEAD(, job) running;
static bool is_shutting_down;

/* In the child. */
static pid_t child_pid;
static int messages;

struct loop *jobs_loop(void)
{
    return &loop;
}

static bool pass_line(enum verbosity level, const char *line)
{
    BUFFER(text, CAPTURE_MAX);

    /* A helper that the step forks may have closed the descriptor, and reused its number. */
    if (level == SAY_VERBOSE || front_pid() != child_pid)
        return false;
    escape_into(&text, line, strlen(line));
    buffer_add_string(&text, "\n");
    return fd_write_all(messages, text.data, text.length) == 0;
}

static int set_up_child(const struct job_options *options, const int *ends, struct error *error)
{
    const int kept[] = {ends[JOB_MESSAGES], ends[JOB_RESULT], ends[END_TETHER]};
    const int streams[] = {ends[options->columns ? JOB_STDOUT : END_INPUT], ends[JOB_STDOUT],
                           ends[ends[JOB_STDERR] < 0 ? JOB_STDOUT : JOB_STDERR]};

    signal(SIGPIPE, SIG_DFL);
    /* A session of its own, or the step could read the user's keystrokes through /dev/tty. */
    if (setsid() < 0 || (options->columns && ioctl(streams[0], TIOCSCTTY, 0) < 0))
        return fail_errno(error, "cannot start the call's session");
    for (int fd = 0; fd < (int)COUNT(streams); fd++)
        if (dup2(streams[fd], fd) < 0)
            return fail_errno(error, "cannot set up the call's streams");
    if (fd_close_others(COUNT(streams), kept, COUNT(kept)) < 0)
        return fail_errno(error, "cannot close the server's descriptors");
    /* Nothing draws a screen from the output. */
    return setenv("TERM", "dumb", 1) < 0 ? fail_errno(error, "cannot set TERM") : 0;
}

__attribute__((noreturn)) static void child_main(const struct job_options *options, const int *ends,
                                                 pid_t server)
{
    struct job_ends own = {ends[JOB_RESULT], ends[END_TETHER]};
    struct error error;

    if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != server)
        _exit(EXIT_ERROR);
    child_pid = getpid();
    messages = ends[JOB_MESSAGES];
    say_divert(pass_line);
    int code = set_up_child(options, ends, &error) < 0
                   ? -1
                   : options->work(options->context, &own, &error);
    if (code < 0)
        say_error("%s", error.text);
    say_flush();
    _exit(fflush(stdout) != 0 || code < 0 ? EXIT_ERROR : code);
}

/* Returns whether there may be more. */
static bool read_chunk(struct job_source *source)
{
    char chunk[CHUNK];
    ssize_t got = source->watch.fd < 0 ? 0 : read(source->watch.fd, chunk, sizeof chunk);

    if (got > 0)
        capture_add(&source->capture, chunk, got);
    else if (got == 0 || errno != EAGAIN)
        loop_watch(&loop, &source->watch, 0);
    return got > 0;
}

static void notify(struct job *job)
{
    ARENA_SCOPE;

    job->changed(job);
}

static void output_arrived(struct watch *watch, uint32_t events)
{
    struct job_source *source = OWNER_OF(watch, struct job_source, watch);

    (void)events;
    if (read_chunk(source))
        notify(source->job);
}

static void input_wanted(struct watch *watch, uint32_t events)
{
    struct job *job = OWNER_OF(watch, struct job, input);
    ssize_t sent = job->unsent.length ? write(watch->fd, job->unsent.data, job->unsent.length) : 0;
    bool is_broken = events & (EPOLLERR | EPOLLHUP) || (sent < 0 && errno != EAGAIN);

    buffer_consume(&job->unsent, is_broken ? job->unsent.length : sent < 0 ? 0 : (size_t)sent);
    if (job->unsent.length)
        return;
    buffer_free(&job->unsent);
    if (is_broken || job->is_input_ending)
        loop_close_watch(&loop, watch);
    else
        loop_watch(&loop, watch, 0);
}

static void close_streams(struct job *job)
{
    for (int i = 0; i < JOB_STREAMS; i++)
        loop_close_watch(&loop, &job->streams[i].watch);
    loop_close_watch(&loop, &job->input);
    loop_close_watch(&loop, &job->process);
    loop_cancel(&job->grace);
    buffer_free(&job->unsent);
}

static void child_ended(struct watch *watch, uint32_t events)
{
    struct job *job = OWNER_OF(watch, struct job, process);

    (void)events;
    if (waitpid(job->pid, &job->status, 0) < 0)
        job->status = W_EXITCODE(EXIT_ERROR, 0);
    job->pid = 0;
    LIST_REMOVE(job, link);
    for (int i = 0; i < JOB_STREAMS; i++)
        for (int chunks = 0; chunks < MOST_LAST_CHUNKS && read_chunk(&job->streams[i]); chunks++)
            continue;
    close_streams(job);
    notify(job);
    loop.done |= is_shutting_down && LIST_EMPTY(&running);
}

static void grace_ended(struct timer *timer)
{
    kill(OWNER_OF(timer, struct job, grace)->pid, SIGKILL);
}

static int open_pipe(int *reader, int *writer)
{
    int ends[2];

    if (pipe2(ends, O_CLOEXEC) < 0)
        return -1;
    *reader = ends[0];
    *writer = ends[1];
    return 0;
}

static int open_terminal(struct job *job, const struct job_options *options, int *slave)
{
    const int how = O_RDWR | O_NOCTTY | O_CLOEXEC;
    const struct winsize size = {.ws_row = options->rows, .ws_col = options->columns};
    int master = job->streams[JOB_STDOUT].watch.fd = posix_openpt(how);

    if (master < 0 || unlockpt(master) < 0 || ioctl(master, TIOCSWINSZ, &size) < 0)
        return -1;
    *slave = ioctl(master, TIOCGPTPEER, how);
    job->input.fd = fcntl(master, F_DUPFD_CLOEXEC, 3);
    return *slave < 0 ? -1 : job->input.fd;
}

static int open_streams(struct job *job, const struct job_options *options, int *ends)
{
    int opened = job->on_terminal ? open_terminal(job, options, &ends[JOB_STDOUT])
                                  : open_pipe(&ends[END_INPUT], &job->input.fd);

    if (opened < 0 || fcntl(job->input.fd, F_SETFL, O_NONBLOCK) < 0)
        return -1;
    for (int i = 0; i < JOB_STREAMS; i++) {
        struct watch *watch = &job->streams[i].watch;
        if (i == JOB_STDERR && (options->joins_output || job->on_terminal))
            continue;
        if (watch->fd < 0 && open_pipe(&watch->fd, &ends[i]) < 0)
            return -1;
        if (fcntl(watch->fd, F_SETFL, O_NONBLOCK) < 0 || loop_watch(&loop, watch, EPOLLIN) < 0)
            return -1;
    }
    return open_pipe(&ends[END_TETHER], &job->tether);
}

static int spawn(struct job *job, const struct job_options *options, int *ends, struct error *error)
{
    pid_t server = getpid();

    if (open_streams(job, options, ends) < 0 || (job->pid = fork()) < 0)
        return fail_errno(error, "cannot start the call");
    if (job->pid == 0)
        child_main(options, ends, server);
    job->process.fd = (int)syscall(SYS_pidfd_open, job->pid, 0);
    if (job->process.fd >= 0 && loop_watch(&loop, &job->process, EPOLLIN) == 0)
        return 0;
    error_set_errno(error, "cannot watch the call");
    kill(job->pid, SIGKILL);
    waitpid(job->pid, NULL, 0);
    return -1;
}

struct job *job_start(const struct job_options *options, struct error *error)
{
    struct job *job = malloc(sizeof *job);
    int ends[ENDS];

    if (!job) {
        error_set(error, "out of memory");
        return NULL;
    }
    *job = (struct job){
        .input = {.fd = -1, .ready = input_wanted},
        .process = {.fd = -1, .ready = child_ended},
        .unsent.limit = MOST_UNSENT,
        .grace.expired = grace_ended,
        .tether = -1,
        .on_terminal = options->columns,
    };
    for (int i = 0; i < JOB_STREAMS; i++)
        job->streams[i] = (struct job_source){{.fd = -1, .ready = output_arrived}, .job = job};
    job->streams[JOB_RESULT].capture.extra = MOST_RESULT - CAPTURE_MAX;
    memset(ends, -1, sizeof ends);
    int spawned = spawn(job, options, ends, error);
    for (int i = 0; i < ENDS; i++)
        fd_close(&ends[i]);
    if (spawned < 0) {
        fd_close(&job->tether);
        job_free(job);
        return NULL;
    }
    LIST_INSERT_HEAD(&running, job, link);
    return job;
}

int job_send(struct job *job, const char *bytes, size_t length, bool is_last, struct error *error)
{
    if (job->input.fd < 0 || job->is_input_ending)
        return fail(error, job->pid ? "its input is closed" : "it has ended");
    if (length > job->unsent.limit - job->unsent.length)
        return fail(error, "it has not read the last %zu bytes of input", job->unsent.length);
    buffer_add(&job->unsent, bytes, length);
    if (job->on_terminal && is_last)
        buffer_add(&job->unsent, &(char){CEOF}, 1);
    job->is_input_ending = is_last && !job->on_terminal;
    if (job->unsent.full || loop_watch(&loop, &job->input, EPOLLOUT) < 0)
        return fail_errno(error, "cannot queue its input");
    return 0;
}

void job_stop(struct job *job)
{
    fd_close(&job->tether);
    if (!job->pid || job->grace.later)
        return;
    /* An interactive shell ignores SIGTERM. */
    kill(job->pid, job->on_terminal ? SIGHUP : SIGTERM);
    loop_after(&loop, &job->grace, GRACE_MS);
}

void jobs_shut_down(void)
{
    is_shutting_down = true;
    loop.done |= LIST_EMPTY(&running);
    queue_each (job, &running)
        job_stop(job);
}

static void tether_was_closed(struct watch *watch, uint32_t events)
{
    (void)events;
    loop_close_watch(&loop, watch);
    free(watch);
}

/* A pipe reports an error once it has no reader: at once, if the step left nothing behind. */
static void keep_tether(int fd)
{
    struct watch *watch = malloc(sizeof *watch);

    if (!watch) {
        close(fd);
        return;
    }
    *watch = (struct watch){.fd = fd, .ready = tether_was_closed};
    if (loop_watch(&loop, watch, EPOLLERR) < 0)
        tether_was_closed(watch, 0);
}

void job_free(struct job *job)
{
    close_streams(job);
    if (job->tether >= 0)
        keep_tether(job->tether);
    for (int i = 0; i < JOB_STREAMS; i++)
        capture_free(&job->streams[i].capture);
    free(job);
}

bool job_succeeded(const struct job *job)
{
    return !job->pid && job->status == 0;
}
