#include "supervisor/box/daemon.h"

#include "box/fixed_settings.h"
#include "box/live.h"
#include "box/mounts.h"
#include "box/stage/state.h"
#include "net/dial/inspection.h"
#include "net/dial/netns_setup.h"
#include "supervisor/box/daemon_state.h"
#include "supervisor/enforcement.h"
#include "supervisor/explain.h"
#include "supervisor/limits.h"
#include "supervisor/signals.h"
#include "supervisor/site.h"
#include "util/fd.h"
#include "util/title.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <unistd.h>

enum {
    GRACE_MS = 1000,
    MOST_NOTICE_BYTES = 16384,
};

struct box_daemon box_daemon;

void daemon_signal(int signal)
{
    struct init_order order = {ORDER_SIGNAL_ALL, signal};

    channel_send(box_daemon.sandbox->venue.channel, &order, sizeof order, NULL);
}

static void grace_ended(struct timer *timer)
{
    (void)timer;
    box_daemon.loop.done = true;
}

void daemon_stop(int signal)
{
    loop_close_watch(&box_daemon.loop, &box_daemon.listener);
    box_daemon.loop.done |= signal == SIGKILL;
    if (box_daemon.is_stopping || box_daemon.loop.done)
        return;
    box_daemon.is_stopping = true;
    daemon_signal(signal);
    daemon_signal(SIGCONT);
    box_daemon.grace.expired = grace_ended;
    loop_after(&box_daemon.loop, &box_daemon.grace, GRACE_MS);
}

static void announce_stop(const char *key, const char *text)
{
    struct box_note note = box_note_of(NOTE_STOPPED, (const char *[]){key, text, NULL});

    if (!requests_tell(&note))
        limit_announce("stopped", key, text);
}

static void announce_limit(const struct policy *policy, enum limit_kind kind)
{
    announce_stop(limit_key(kind), limit_reached_text(policy, kind));
}

static void stop_box(void *runner, const char *key, const char *text)
{
    (void)runner;
    announce_stop(key, text);
    daemon_stop(SIGKILL);
}

static void lifetime_ended(struct timer *timer)
{
    (void)timer;
    announce_limit(&(struct policy){.limits[LIMIT_LIFETIME].value = box_daemon.lifetime_ms},
                   LIMIT_LIFETIME);
    daemon_stop(SIGTERM);
}

void daemon_set_lifetime(uint64_t ms)
{
    uint64_t age_ms = clock_ms() - box_daemon.began_ms;

    box_daemon.lifetime_ms = ms;
    box_daemon.lifetime.expired = lifetime_ended;
    loop_cancel(&box_daemon.lifetime);
    if (ms)
        loop_after(&box_daemon.loop, &box_daemon.lifetime, ms > age_ms ? ms - age_ms : 0);
}

static void budget_spent(void *context, enum limit_kind kind)
{
    (void)context, (void)kind;
    daemon_stop(SIGKILL);
}

/* With no step to hear it, a line goes to stderr, which is the box's notices. */
static bool pass_line(enum verbosity level, const char *line)
{
    struct box_note note = box_note_of(NOTE_SAY, (const char *[]){line, NULL});

    note.numbers[0] = level;
    return requests_tell(&note) || level == SAY_VERBOSE ||
           (level == SAY_NORMAL && lseek(STDERR_FILENO, 0, SEEK_END) > MOST_NOTICE_BYTES);
}

static void pass_denial(struct denials *denials, const char *kind, const char *target,
                        const char *why, const char *fix)
{
    static struct denials unheard;
    struct box_note note =
        box_note_of(NOTE_DENIAL, (const char *[]){kind, target, why ?: "", fix ?: "", NULL});

    (void)denials;
    if (!requests_tell(&note))
        denial_record(&unheard, kind, target, why, fix);
}

static void signal_arrived(struct watch *watch, uint32_t events)
{
    struct signalfd_siginfo info;

    (void)events;
    while (read(watch->fd, &info, sizeof info) == sizeof info)
        if (info.ssi_signo == SIGTERM || info.ssi_signo == SIGINT || info.ssi_signo == SIGHUP)
            daemon_stop(SIGTERM);
}

static int become_ready(struct venue *venue, struct channel_fds *fds, struct error *error)
{
    box_daemon.own_folder = fds->count ? fds->items[--fds->count] : -1;
    return venue->ready(venue, fds, error);
}

static void report_arrived(struct watch *watch, uint32_t events)
{
    struct venue *venue = &box_daemon.sandbox->venue;
    struct init_report report;
    struct channel_fds fds;

    (void)events;
    int heard = channel_receive(watch->fd, &report, sizeof report, &fds);
    if (heard < 0) {
        say_error("the box ended, since its reports cannot be read: %s", strerror(errno));
    } else if (!heard || report.type == REPORT_ENDED) {
        say_error("the box ended, since its first process did");
    } else if (report.type != REPORT_READY) {
        if (report.stage != STAGE_DISPLAY)
            explain_start_failure(&report.error);
        requests_refuse_all(report.error.text);
    } else if (become_ready(venue, &fds, &report.error) < 0) {
        requests_refuse_all(report.error.text);
    } else {
        egress_watch_budget(venue->egress, budget_spent, NULL);
        requests_open();
        return;
    }
    daemon_stop(SIGKILL);
}

static int part_from_caller(const int *kept, size_t count, struct error *error)
{
    if (fd_close_others(STDERR_FILENO + 1, kept, count) < 0 || setsid() < 0 || chdir("/") < 0 ||
        site_give_up_streams(box_daemon.box) < 0)
        return fail_errno(error, "cannot part box %s from its caller", box_daemon.box->name);
    prctl(PR_SET_NAME, "sbx-box", 0, 0, 0);
    say_set_verbosity(SAY_NORMAL);
    say_divert(pass_line);
    return 0;
}

static int serve(struct venue *venue, struct error *error)
{
    struct init_order go = {.type = ORDER_GO};

    box_daemon.reports = (struct watch){.fd = venue->channel, .ready = report_arrived};
    box_daemon.signals.ready = signal_arrived;
    if (venue->prepare(venue, error) < 0)
        return -1;
    if (loop_watch(&box_daemon.loop, &box_daemon.reports, EPOLLIN) < 0 ||
        loop_watch(&box_daemon.loop, &box_daemon.signals, EPOLLIN) < 0)
        return fail_errno(error, "cannot wait for the box");
    /* If init is gone, its report says why. */
    if (channel_send(venue->channel, &go, sizeof go, NULL) < 0 && errno != EPIPE &&
        errno != ECONNRESET)
        return fail_errno(error, "cannot tell the box to start");
    title_set(arena_format("sbx-box %s", box_daemon.box->name));
    site_raise_open_files();
    audit_use_loop(&box_daemon.loop);
    return loop_run(&box_daemon.loop, error);
}

/*
 * A step can see init's end, and leave, before the loop has come to init's report. But init reports
 * before it ends, so the report is here by now.
 */
static void pass_last_word(int channel)
{
    struct init_report report;

    if (poll(&(struct pollfd){channel, POLLIN, 0}, 1, 0) > 0 &&
        channel_receive(channel, &report, sizeof report, NULL) > 0 && report.type == REPORT_FAILED)
        requests_refuse_all(report.error.text);
}

static void tell_leftovers(void)
{
    struct box_note note = {.type = NOTE_LEFTOVERS};

    if (box_daemon.outcome.leftovers && json_dumpb(box_daemon.outcome.leftovers, note.texts,
                                                   sizeof note.texts - 1, 0) < sizeof note.texts)
        requests_tell(&note);
}

static void wind_up(struct venue *venue)
{
    pass_last_word(venue->channel);
    loop_close_watch(&box_daemon.loop, &box_daemon.listener);
    loop_cancel(&box_daemon.lifetime);
    loop_cancel(&box_daemon.grace);
    loop_watch(&box_daemon.loop, &box_daemon.reports, 0);
    loop_watch(&box_daemon.loop, &box_daemon.signals, 0);
    for (struct caller *caller = LIST_FIRST(&box_daemon.callers); caller;
         caller = LIST_NEXT(caller, link))
        loop_watch(&box_daemon.loop, &caller->watch, 0);
    egress_watch_budget(venue->egress, NULL, NULL);

    venue->close(venue, ENDING_UNHEARD);
    if (box_daemon.outcome.error)
        say_error("%s", box_daemon.outcome.error);
    list_each (path, &box_daemon.outcome.held)
        requests_tell_held(*path);
    tell_leftovers();
    box_step_ended(box_daemon.box);
    egress_stop(venue->egress);
    for (struct caller *caller = LIST_FIRST(&box_daemon.callers); caller;
         caller = LIST_NEXT(caller, link))
        requests_tell_traffic(caller);
    if (egress_spent_budget(venue->egress) != LIMIT_KINDS)
        announce_limit(egress_policy(venue->egress), egress_spent_budget(venue->egress));
}

__attribute__((noreturn)) static void daemon_main(struct init_job *job, int first)
{
    struct venue *venue = &box_daemon.sandbox->venue;
    const int kept[] = {first,
                        box_daemon.listener.fd,
                        job->box_lock,
                        inspection_fds[INSPECTION_VAULT],
                        inspection_fds[INSPECTION_CHANNEL],
                        inspection_fds[INSPECTION_PROCESS]};
    struct error error;

    venue->job = job;
    venue->loop = &box_daemon.loop;
    venue->outcome = &box_daemon.outcome;
    venue->stop = stop_box;
    box_daemon.outcome.denials.forward = pass_denial;
    box_daemon.began_ms = clock_ms();
    if (!requests_add(first, CALLER_FIRST))
        _exit(EXIT_ERROR);
    if (part_from_caller(kept, COUNT(kept), &error) < 0 ||
        (box_daemon.signals.fd = signals_take(&job->command, &error)) < 0 ||
        loop_open(&box_daemon.loop, &error) < 0 || venue->open(venue, &error) < 0 ||
        venue->start(venue, &error) < 0) {
        requests_refuse_all(error.text);
        _exit(EXIT_ERROR);
    }
    if (serve(venue, &error) < 0)
        requests_refuse_all(error.text);
    wind_up(venue);
    requests_flush();
    audit_flush();
    say_flush();
    /* Before the connections close, by which the callers learn that the box has ended. */
    close(job->box_lock);
    _exit(0);
}

int daemon_start(struct box *box, const struct policy *policy, const struct workspace *workspace,
                 const struct plan_inputs *inputs, pid_t *pid, struct error *error)
{
    struct spec spec;
    OWNED_FD claim = box_claim(box, error);
    struct init_job job = {.policy = policy,
                           .command.spec = &spec,
                           .cgroup = -1,
                           .is_box = true,
                           .box_lock = claim,
                           .open_network = netns_setup};
    int ends[2];

    if (claim < 0 || box_prepare_mounts(box, policy, workspace, *inputs, &spec, error) < 0 ||
        site_prepare(&spec, workspace, error) < 0 ||
        fixed_settings_record(box, policy, &spec, error) < 0)
        return -1;
    enforcement_plan_box(policy, &job);
    OWNED_FD listener = box_listen(box, error);
    if (listener < 0)
        return -1;
    if (channel_open(ends) < 0)
        return fail_errno(error, "cannot make a channel");
    OWNED_FD ours = ends[0];
    OWNED_FD theirs = ends[1];
    if ((*pid = fork()) == 0) {
        box_daemon =
            (struct box_daemon){.box = box, .sandbox = sandbox_new(), .listener.fd = listener};
        box->lock = -1;
        daemon_main(&job, theirs);
    }
    return *pid < 0 ? fail_errno(error, "cannot start box %s", box->name) : fd_take(&ours);
}
