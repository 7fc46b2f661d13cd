#include "supervisor/box/background.h"

#include "box/store.h"
#include "supervisor/site.h"
#include "undo/recorder.h"
#include "util/cleanup.h"
#include "util/fd.h"
#include "util/say.h"
#include "util/title.h"

#include <errno.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    GRACE_MS = 2000,
    MOST_SINKS = 3, /* two pipes and a terminal */
};

static struct {
    struct venue *venue;
    struct limit_watch *limits;
    enum limit_kind reached;
    struct timer grace;
    struct watch tether, leftovers, sinks[MOST_SINKS];
    size_t sink_count;
} self;

static void say_ended(const char *why)
{
    say_error("ended a step's background processes: %s", why);
}

static void grace_ended(struct timer *timer)
{
    (void)timer;
    self.venue->kill(self.venue);
}

static void limit_reached(struct limit_watch *limits, enum limit_kind kind)
{
    struct init_order order = {ORDER_SIGNAL_ALL, SIGKILL};

    if (kind == LIMIT_KINDS)
        say_ended("their limits cannot be watched");
    self.reached = kind;
    send(self.venue->channel, &order, sizeof order, MSG_DONTWAIT | MSG_NOSIGNAL);
    self.grace.expired = grace_ended;
    loop_after(limits->loop, &self.grace, GRACE_MS);
}

static void report_arrived(struct watch *watch, uint32_t events)
{
    struct init_report report;

    (void)events;
    int heard = channel_receive(watch->fd, &report, sizeof report, NULL);
    if (heard < 0)
        say_ended(arena_format("the leader's reports cannot be read: %s", strerror(errno)));
    else if (heard && report.stage == STAGE_GAVE_UP)
        say_ended(report.error.text);
    if (heard <= 0)
        self.venue->loop->done = true;
    else
        self.limits->orphans_disk = report.disk_bytes;
}

/* A server must not die of SIGPIPE, or stall, at its first line after the step. */
static void drain(struct watch *watch, uint32_t events)
{
    char chunk[16384];
    ssize_t got = read(watch->fd, chunk, sizeof chunk);

    (void)events;
    if (got == 0 || (got < 0 && errno != EAGAIN))
        loop_close_watch(self.venue->loop, watch);
}

static void leftover_arrived(struct watch *watch, uint32_t events)
{
    struct channel_fds fds = {0};
    char message;

    (void)events;
    if (channel_receive(watch->fd, &message, sizeof message, &fds) <= 0)
        loop_close_watch(self.venue->loop, watch);
    if (fds.count && self.sink_count < MOST_SINKS) {
        struct watch *sink = &self.sinks[self.sink_count++];
        *sink = (struct watch){.fd = fds.items[0], .ready = drain};
        fcntl(sink->fd, F_SETFL, O_NONBLOCK);
        loop_watch(self.venue->loop, sink, EPOLLIN);
    }
}

static void tether_broke(struct watch *watch, uint32_t events)
{
    (void)watch, (void)events;
    self.venue->loop->done = true;
}

static void part_from_caller(const struct box *box)
{
    sigset_t deadly;

    setsid();
    fd_close_inherited();
    site_give_up_streams(box);
    say_divert(NULL);
    prctl(PR_SET_NAME, "sbx-background", 0, 0, 0);
    title_set(arena_format("sbx-background %s", box->name));
    sigemptyset(&deadly);
    sigaddset(&deadly, SIGTERM);
    signal(SIGTERM, SIG_DFL);
    sigprocmask(SIG_UNBLOCK, &deadly, NULL);
}

void linger(struct venue *venue, struct limit_watch *limits, struct listener *listener,
            struct watch *reports, int tether)
{
    const char *command = venue->job->command.argv[0];
    struct error error;

    part_from_caller(venue->box);
    self.venue = venue;
    self.limits = limits;
    self.reached = LIMIT_KINDS;
    limits_keep_for_background(limits, limit_reached);
    reports->ready = report_arrived;
    fd_close(&limits->output.leftovers[1]);
    self.leftovers = (struct watch){.fd = limits->output.leftovers[0], .ready = leftover_arrived};
    self.tether = (struct watch){.fd = tether, .ready = tether_broke};
    venue->loop->done = false;
    if (chdir("/") < 0 || cleanup_take_over() < 0 ||
        loop_watch(venue->loop, &self.leftovers, EPOLLIN) < 0 ||
        (tether && loop_watch(venue->loop, &self.tether, EPOLLIN) < 0))
        say_ended(arena_format("they cannot be watched: %s", strerror(errno)));
    else if (loop_run(venue->loop, &error) < 0)
        say_ended(error.text);
    listener_stop(listener, false);
    undo_end();

    const struct cgroup *cgroup = limits->cgroup;
    if (cgroup && cgroup->enforces[LIMIT_MEMORY] && cgroup_ran_out_of_memory(cgroup))
        self.reached = LIMIT_MEMORY;
    if (self.reached != LIMIT_KINDS)
        limit_announce(arena_format("stopped the background processes of a step (%.60s)", command),
                       limit_key(self.reached), limit_reached_text(limits->policy, self.reached));
    audit_flush();
    say_flush();
    _exit(0);
}
