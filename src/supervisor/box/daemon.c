#include "supervisor/box/daemon.h"

#include "box/fixed_settings.h"
#include "box/mounts.h"
#include "box/stage/state.h"
#include "net/dial/inspection.h"
#include "supervisor/box/daemon_state.h"
#include "supervisor/command.h"
#include "supervisor/enforcement.h"
#include "supervisor/limits.h"
#include "supervisor/signals.h"
#include "supervisor/summary.h"
#include "util/cleanup.h"
#include "util/fd.h"
#include "util/replacement.h"
#include "util/say.h"
#include "util/title.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <unistd.h>

enum {
    GRACE_MS = 1000,
    CHECK_PERIOD_MS = 2000,
    MOST_NOTICE_BYTES = 16384,
    FLUSH_PATIENCE_MS = 1000,
};

struct box_daemon box_daemon;

static struct services *const services = &box_daemon.services;
static struct sandbox *const sandbox = &box_daemon.services.sandbox;

/* ---- Freezing and stopping ---- */

int daemon_freeze(struct error *error)
{
    if (box_daemon.freezes++ ||
        (daemon_steps_are_apart() ? apart_freeze(error)
                                  : sandbox->backend->freeze(sandbox, true, error)) >= 0)
        return 0;
    daemon_stop(SIGKILL);
    return fail_within(error, "box %s cannot be paused, and was stopped: ", box_daemon.box->name);
}

void daemon_thaw(void)
{
    if (!box_daemon.freezes || --box_daemon.freezes)
        return;
    if (daemon_steps_are_apart())
        apart_thaw();
    else
        sandbox->backend->freeze(sandbox, false, &(struct error){0});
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
    while (box_daemon.freezes)
        daemon_thaw();
    if (daemon_steps_are_apart())
        apart_signal(signal);
    else
        client_tell(sandbox->executor, FRAME_WIND_DOWN, signal);
    box_daemon.grace.expired = grace_ended;
    loop_after(&box_daemon.loop, &box_daemon.grace, GRACE_MS);
}

int daemon_check_executor(enum executor_frame request)
{
    if (!sandbox->backend->has_own_kernel || box_daemon.freezes ||
        client_ask(sandbox->executor, request, 0, &(struct error){0}) >= 0)
        return 0;
    say_error("the box ended, since its first process no longer answers");
    daemon_stop(SIGKILL);
    return -1;
}

static void check_is_due(struct timer *timer)
{
    if (daemon_check_executor(FRAME_PING) == 0)
        loop_after(&box_daemon.loop, timer, CHECK_PERIOD_MS);
}

static void announce_stop(const char *key, const char *text)
{
    if (!requests_tell(&(struct box_note){NOTE_STOPPED, .texts = {key, text}}))
        limit_announce("stopped", key, text);
}

static void announce_limit(const struct policy *policy, enum limit_kind kind)
{
    announce_stop(limit_key(kind), limit_reached_text(policy, kind));
}

static void stop_box(void *owner, const char *key, const char *text)
{
    (void)owner;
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

static void signal_arrived(struct watch *watch, uint32_t events)
{
    struct signalfd_siginfo info;

    (void)events;
    while (read(watch->fd, &info, sizeof info) == sizeof info)
        if (info.ssi_signo == SIGTERM || info.ssi_signo == SIGINT || info.ssi_signo == SIGHUP)
            daemon_stop(SIGTERM);
}

/* The first executor answers requests, so a report that comes unasked is its last. */
static void executor_ended(struct executor_client *client, const struct client_report *report,
                           struct channel_fds *fds)
{
    (void)client, (void)fds;
    if (daemon_ran_out_of_memory())
        return;
    if (report->type == FRAME_FAILED || report->error.code)
        say_error("the box ended: %s", report->error.text);
    else
        say_error("the box ended, since its first process did");
    daemon_stop(SIGKILL);
}

/* ---- What steps are told ---- */

/* With no step to hear it, a line goes to stderr, which is the box's notices. */
static bool pass_line(enum verbosity level, const char *line)
{
    if (requests_tell(&(struct box_note){NOTE_SAY, {level}, {line}}) || level == SAY_VERBOSE)
        return true;
    return level == SAY_NORMAL && lseek(STDERR_FILENO, 0, SEEK_END) > MOST_NOTICE_BYTES;
}

static void pass_denial(struct denials *denials, const char *kind, const char *target,
                        const char *why, const char *fix)
{
    static struct denials unheard;

    (void)denials;
    if (!requests_tell(&(struct box_note){NOTE_DENIAL, .texts = {kind, target, why, fix}}))
        denial_record(&unheard, kind, target, why, fix);
}

void daemon_write_summary(struct caller *caller)
{
    struct policy network = *egress_policy(services->egress);
    const struct summary summary = {box_daemon.spec,      &network,
                                    caller->limits,       box_daemon.box->workspace,
                                    box_daemon.box->name, caller->asks};
    BUFFER(text, SUMMARY_MAX);

    network.secrets = sandbox->policy->secrets;
    caller->limits[LIMIT_TMP] = sandbox->policy->limits[LIMIT_TMP];
    caller->limits[LIMIT_LIFETIME].value = box_daemon.lifetime_ms;
    summary_write(&summary, &text);
    errno = ENOMEM;
    /* A step may have filled /dev/shm, and the next must be able to empty it. None beats stale. */
    if (text.full || file_put(sandbox->own_folder, caller->summary, text.data, 0444) < 0) {
        say("cannot write $SBX_POLICY in box %s: %s", box_daemon.box->name, strerror(errno));
        unlinkat(sandbox->own_folder, caller->summary, 0);
    }
}

/* ---- Its life ---- */

static int begin(int first, struct error *error)
{
    const int kept[] = {first,
                        box_daemon.listener.fd,
                        sandbox->box_lock,
                        box_daemon.cgroup.outer,
                        box_daemon.cgroup.inner,
                        inspection_fds[INSPECTION_VAULT],
                        inspection_fds[INSPECTION_CHANNEL],
                        inspection_fds[INSPECTION_PROCESS]};

    if (fd_close_others(STDERR_FILENO + 1, kept, COUNT(kept)) < 0 || setsid() < 0)
        return fail_errno(error, "cannot part box %s from its caller", box_daemon.box->name);
    if (chdir("/") < 0 || box_redirect_streams(box_daemon.box) < 0)
        return fail_errno(error, "cannot part box %s from its caller", box_daemon.box->name);
    prctl(PR_SET_NAME, "sbx-box", 0, 0, 0);
    say_set_verbosity(SAY_NORMAL);
    say_divert(pass_line);
    box_daemon.signals.ready = signal_arrived;
    if ((box_daemon.signals.fd = signals_take(&(struct exec_options){0}, error)) < 0)
        return -1;
    if (box_daemon.cgroup.path && cgroup_adopt(&box_daemon.cgroup) < 0)
        return fail_errno(error, "cannot prepare to tidy up after box %s", box_daemon.box->name);
    return loop_open(&box_daemon.loop, error) < 0 ? -1 : services_create(services, error);
}

static int serve(struct error *error)
{
    const struct filter_rules rules = filter_rules_of(sandbox->policy);

    if (services_guard(services, error) < 0)
        return -1;
    title_set(arena_format("sbx-box %s", box_daemon.box->name));
    audit_use_loop(&box_daemon.loop);
    if (services_connect(services, error) < 0)
        return -1;
    if (daemon_steps_are_apart() && apart_begin(error) < 0)
        return -1;
    if (sandbox->spec->has_display &&
        command_start_display(sandbox, seccomp_step_program(&rules), NULL, error) < 0)
        return -1;
    fd_raise_limit();
    if (client_watch(sandbox->executor, &box_daemon.loop, executor_ended) < 0 ||
        loop_watch(&box_daemon.loop, &box_daemon.signals, EPOLLIN) < 0)
        return fail_errno(error, "cannot wait for the box");
    egress_watch_budget(services->egress, budget_spent, NULL);
    box_daemon.next_check.expired = check_is_due;
    if (sandbox->backend->has_own_kernel)
        loop_after(&box_daemon.loop, &box_daemon.next_check, CHECK_PERIOD_MS);
    if (daemon_watch_limits(error) < 0)
        return -1;
    return requests_open(error) < 0 ? -1 : loop_run(&box_daemon.loop, error);
}

static void tell_leftovers(void)
{
    char *text = box_daemon.outcome.leftovers ? json_dumps(box_daemon.outcome.leftovers, 0) : NULL;

    if (text)
        requests_tell(&(struct box_note){NOTE_LEFTOVERS, .texts = {text}});
    free(text);
}

static void wind_up(void)
{
    struct client_report last;

    /* A step can see the executor's end, and leave, before the loop has come to its report. */
    if (!sandbox->executor->is_over &&
        client_await(sandbox->executor, FRAME_FAILED, &last, NULL, 0) == 0)
        requests_refuse_all(last.error.text);
    loop_close_watch(&box_daemon.loop, &box_daemon.listener);
    loop_cancel(&box_daemon.lifetime);
    loop_cancel(&box_daemon.grace);
    loop_cancel(&box_daemon.next_check);
    daemon_unwatch_grants();
    daemon_unwatch_limits();
    loop_watch(&box_daemon.loop, &box_daemon.signals, 0);
    each_caller (caller)
        connection_unwatch(&caller->connection);
    egress_watch_budget(services->egress, NULL, NULL);

    if (daemon_steps_are_apart())
        apart_end();
    services_stop(services);
    daemon_end_copies();
    services_reap(services);
    if (box_daemon.outcome.error)
        say_error("%s", box_daemon.outcome.error);
    list_each (path, &box_daemon.outcome.held)
        requests_tell_held(*path);
    tell_leftovers();
    box_step_ended(box_daemon.box);
    egress_stop(services->egress);
    daemon_settle_limits();
    cgroup_remove(&box_daemon.cgroup);
    cleanup_reap();
    each_caller (caller)
        requests_tell_traffic(caller);
    if (egress_spent_budget(services->egress) != LIMIT_KINDS)
        announce_limit(egress_policy(services->egress), egress_spent_budget(services->egress));
}

__attribute__((noreturn)) static void daemon_main(int first)
{
    struct error error;

    box_daemon.outcome.denials.forward = pass_denial;
    box_daemon.began_ms = clock_ms();
    if (!requests_add(first, CALLER_ENTERING))
        _exit(EXIT_ERROR);
    if (begin(first, &error) < 0) {
        requests_refuse_all(error.text);
        _exit(EXIT_ERROR);
    }
    if (serve(&error) < 0)
        requests_refuse_all(error.text);
    wind_up();
    each_caller (caller)
        connection_flush(&caller->connection, FLUSH_PATIENCE_MS);
    audit_flush();
    say_flush();
    /* Before the connections close, by which the callers learn that the box has ended. */
    close(sandbox->box_lock);
    _exit(0);
}

int daemon_start(struct box *box, const struct policy *policy, const struct workspace *workspace,
                 const struct plan_inputs *inputs, pid_t *pid, struct error *error)
{
    OWNED_FD claim = box_claim(box, error);
    struct spec spec;
    struct sandbox_limits limits;
    struct box_enforcement enforcement = {0};
    struct cgroup cgroup;
    int channel = -1;

    if (claim < 0 || box_prepare_mounts(box, policy, workspace, *inputs, &spec, error) < 0)
        return -1;
    if (services_prepare_host(policy, &spec, workspace, true, error) < 0)
        return -1;
    if (box_limits_read(box, &enforcement.limits, error) < 0)
        return -1;
    if (fixed_settings_record(box, policy, &spec, error) < 0)
        return -1;
    OWNED_FD listener = box_listen(box, error);
    if (listener < 0)
        return -1;
    *pid = enforcement_plan_box(policy, &spec, &enforcement, &cgroup, &limits, error);
    if (*pid == 0 && (*pid = channel_fork(&channel)) < 0)
        error_set_errno(error, "cannot start box %s", box->name);
    if (*pid < 0) {
        cgroup_remove(&cgroup);
        return -1;
    }
    if (*pid > 0) {
        fd_close(&cgroup.outer);
        fd_close(&cgroup.inner);
        return channel;
    }

    box->lock = -1;
    box_daemon = (struct box_daemon){.box = box,
                                     .workspace = workspace,
                                     .inputs = inputs,
                                     .policy = policy,
                                     .spec = &spec,
                                     .enforcement = enforcement,
                                     .cgroup = cgroup,
                                     .listener.fd = listener};
    *services = (struct services){.sandbox = {.backend = backends[policy->isolation],
                                              .policy = policy,
                                              .spec = &spec,
                                              .limits = limits,
                                              .box_lock = claim},
                                  .loop = &box_daemon.loop,
                                  .outcome = &box_daemon.outcome,
                                  .stop = stop_box};
    daemon_main(channel);
}
