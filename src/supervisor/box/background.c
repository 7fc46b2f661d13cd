#include "supervisor/box/background.h"

#include "supervisor/box/own_executor.h"
#include "undo/recorder.h"
#include "util/cleanup.h"
#include "util/fd.h"
#include "util/say.h"
#include "util/title.h"

#include <errno.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    MOST_SINKS = 3,       /* two pipes and a terminal */
    MOST_LAST_READS = 64, /* enough for the largest pipe */
    GRACE_MS = 1000,      /* from SIGTERM to SIGKILL */
};

static struct {
    struct loop *loop;
    struct limit_watch *limits;
    struct executor_client *executor;
    enum limit_kind reached;
    struct timer grace, gathering;
    struct watch tether, leftovers, sinks[MOST_SINKS];
    struct output_line lines[MOST_SINKS];
    size_t sink_count;
    pid_t fork; /* that reports the step's end, until it is reaped; or 0 */
    struct watch fork_end;
} self;

static void say_ended(const char *why)
{
    say_error("ended a step's background processes: %s", why);
}

/* Once this process has gone, their executor kills them, and the box's daemon sees to it. */
static void limit_reached(struct limit_watch *limits, enum limit_kind kind)
{
    if (kind == LIMIT_KINDS)
        say_ended("their limits cannot be watched");
    self.reached = kind;
    limits->loop->done = true;
}

static void executor_reported(struct executor_client *client, const struct client_report *report,
                              struct channel_fds *fds)
{
    (void)fds;
    if (report->type == FRAME_FAILED || report->error.code)
        say_ended(report->error.text);
    if (report->type == FRAME_USAGE)
        limits_take_report(self.limits, &client->usage);
    self.loop->done |= client->is_over;
}

static void write_log(struct timer *gathering)
{
    loop_cancel(gathering);
    output_log_write(&self.limits->output.log);
}

/* A server must not die of SIGPIPE, or stall, at its first line after the step. */
static void drain(struct watch *watch, uint32_t events)
{
    char chunk[16384];
    ssize_t got = read(watch->fd, chunk, sizeof chunk);
    struct output_log *log = &self.limits->output.log;

    (void)events;
    if (got == 0 || (got < 0 && errno != EAGAIN))
        loop_close_watch(self.loop, watch);
    if (got > 0)
        output_log_add(log, &self.lines[watch - self.sinks], chunk, got);
    self.gathering.expired = write_log;
    if (log->lines.length >= OUTPUT_GATHER_BYTES)
        write_log(&self.gathering);
    else if (log->lines.length && !self.gathering.later)
        loop_after(self.loop, &self.gathering, OUTPUT_GATHER_MS);
}

static void leftover_arrived(struct watch *watch, uint32_t events)
{
    struct channel_fds fds = {0};
    struct output_line line;
    const ssize_t got = channel_read(watch->fd, &line, sizeof line, &fds);

    (void)events;
    if (got == 0 || (got < 0 && errno != EAGAIN))
        loop_close_watch(self.loop, watch);
    if (fds.count && self.sink_count < MOST_SINKS) {
        if (got > 1)
            memcpy(&self.lines[self.sink_count], &line, got);
        struct watch *sink = &self.sinks[self.sink_count++];
        *sink = (struct watch){.fd = fds.items[0], .ready = drain};
        fcntl(sink->fd, F_SETFL, O_NONBLOCK);
        /* In packet mode, each read of a terminal starts with a byte of status. */
        ioctl(sink->fd, TIOCPKT, &(int){0});
        loop_watch(self.loop, sink, EPOLLIN);
    }
}

/* The last words of a process that has ended at once may not even have been handed over yet. */
static void drain_rest(void)
{
    while (self.leftovers.fd >= 0 && fd_is_ready(self.leftovers.fd, POLLIN, GRACE_MS))
        leftover_arrived(&self.leftovers, 0);
    array_each (sink, self.sinks, self.sink_count)
        for (int i = 0; i < MOST_LAST_READS && sink->fd >= 0 && fd_is_ready(sink->fd, POLLIN, 0);
             i++)
            drain(sink, 0);
    array_each (line, self.lines, self.sink_count) {
        output_log_end(&self.limits->output.log, line);
        write_log(&self.gathering);
    }
}

static void tether_broke(struct watch *watch, uint32_t events)
{
    (void)watch, (void)events;
    self.loop->done = true;
}

static void grace_ended(struct timer *timer)
{
    (void)timer;
    self.loop->done = true;
}

/* It leaves no notice, which only the next session's model would read. */
static void session_ended(struct session_watch *session)
{
    (void)session;
    audit_event(AUDIT_VITAL, "limit",
                json_pack("{ss ss}", "limit", SESSION_KEY, "text", SESSION_ENDED));
    client_tell(self.executor, FRAME_WIND_DOWN, SIGTERM);
    self.grace.expired = grace_ended;
    loop_after(self.loop, &self.grace, GRACE_MS);
}

/* The relay is this process's child, and works for the fork. */
static void fork_ended(struct watch *watch, uint32_t events)
{
    const struct output *output = &self.limits->output;

    (void)events;
    waitpid(self.fork, NULL, 0);
    self.fork = 0;
    loop_close_watch(self.loop, watch);
    if (output->relay > 0 && syscall(SYS_pidfd_send_signal, output->ended, SIGKILL, NULL, 0) == 0)
        waitpid(output->relay, NULL, 0);
}

/* This process traces some of them, which can end only while the loop runs. */
static void kill_own_processes(void)
{
    const uint64_t due_ms = clock_ms() + GRACE_MS;

    loop_watch(self.loop, &self.tether, 0);
    client_tell(self.executor, FRAME_SIGNAL_ALL, SIGKILL);
    self.grace.expired = grace_ended;
    for (uint64_t now; !self.executor->is_over && (now = clock_ms()) < due_ms;) {
        self.loop->done = false;
        loop_after(self.loop, &self.grace, due_ms - now);
        if (loop_run(self.loop, &(struct error){0}) < 0)
            return;
    }
}

static void part_from_caller(const struct box *box)
{
    sigset_t deadly;

    setsid();
    fd_close_inherited();
    box_redirect_streams(box);
    say_divert(NULL);
    prctl(PR_SET_NAME, "sbx-background", 0, 0, 0);
    title_set(arena_format("sbx-background %s", box->name));
    sigemptyset(&deadly);
    sigaddset(&deadly, SIGTERM);
    /* That drops one that was sent to the caller's whole group, and has been passed on. */
    signal(SIGTERM, SIG_IGN);
    signal(SIGTERM, SIG_DFL);
    sigprocmask(SIG_UNBLOCK, &deadly, NULL);
}

static int watch(int tether)
{
    struct output *output = &self.limits->output;

    fd_close(&output->leftovers[1]);
    self.leftovers = (struct watch){.fd = output->leftovers[0], .ready = leftover_arrived};
    self.tether = (struct watch){.fd = tether, .ready = tether_broke};
    if (chdir("/") < 0 || cleanup_take_over() < 0)
        return -1;
    if (self.fork && loop_watch(self.loop, &self.fork_end, EPOLLIN) < 0)
        return -1;
    if (tether && loop_watch(self.loop, &self.tether, EPOLLIN) < 0)
        return -1;
    return loop_watch(self.loop, &self.leftovers, EPOLLIN);
}

void background_main(struct box_client *box, struct limit_watch *limits, struct listener *listener,
                     struct session_watch *session, const char *command, int tether, pid_t fork)
{
    const struct cgroup *cgroup = limits->cgroup;
    struct error error;

    part_from_caller(&box->box);
    self.fork = fork;
    self.fork_end = (struct watch){.fd = fork ? (int)syscall(SYS_pidfd_open, fork, 0) : -1,
                                   .ready = fork_ended};
    self.loop = limits->loop;
    self.limits = limits;
    self.reached = LIMIT_KINDS;
    self.loop->done = false;
    limits_keep_for_background(limits, limit_reached);
    self.executor = &box->executor;
    box->executor.heard = executor_reported;
    session->ended = session_ended;
    if (watch(tether) < 0)
        say_ended(arena_format("they cannot be watched: %s", strerror(errno)));
    else if (loop_run(self.loop, &error) < 0)
        say_ended(error.text);
    if (fork)
        kill_own_processes();
    client_kill(&box->executor);
    listener_stop(listener, false);
    own_executor_end(box);
    undo_end();
    drain_rest();

    if (cgroup && cgroup->enforces[LIMIT_MEMORY] && cgroup_ran_out_of_memory(cgroup))
        self.reached = LIMIT_MEMORY;
    if (self.reached != LIMIT_KINDS)
        limit_announce(arena_format("stopped the background processes of a step (%.60s)", command),
                       limit_key(self.reached), limit_reached_text(limits->policy, self.reached));
    audit_flush();
    say_flush();
    if (self.fork) {
        /* The box need not wait for it. */
        if (box->loop)
            loop_close_watch(box->loop, &box->daemon_end);
        box_client_abandon(box);
        fork_ended(&self.fork_end, 0);
    }
    _exit(0);
}
