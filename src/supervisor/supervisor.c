#include "supervisor/supervisor.h"

#include "box/store.h"
#include "broker/listener.h"
#include "guard/deletions.h"
#include "supervisor/asking.h"
#include "supervisor/box/background.h"
#include "supervisor/descriptors.h"
#include "supervisor/explain.h"
#include "supervisor/limits.h"
#include "supervisor/report.h"
#include "supervisor/signals.h"
#include "supervisor/site.h"
#include "supervisor/terminal/terminal.h"
#include "undo/git_settings.h"
#include "undo/recorder.h"
#include "undo/store.h"
#include "util/cleanup.h"
#include "util/fd.h"
#include "util/path.h"
#include "util/say.h"

#include <errno.h>
#include <limits.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    GRACE_MS = 1000, /* from SIGTERM to SIGKILL */
    TIDY_MS = 50,    /* for a pager to restore the screen once its parent has stopped */
    WAKING_MS = 200, /* for a step that `kill %1` woke to die before it is stopped again */
};

struct supervisor {
    const struct init_job *job;
    struct venue *venue;
    struct outcome *outcome;
    struct error *error;
    bool failed, ended, killed, signalled, vanished;
    bool may_have_run; /* from the order to go, unless the leader then says that it did not */
    struct loop loop;
    struct watch reports, signals;
    struct limit_watch limits;
    enum limit_kind reached;
    struct timer grace, stopping;
    uint64_t woken_ms;
    struct terminal terminal;
    struct listener listener;
    struct deletions deletions;
};

static ssize_t order(const struct supervisor *self, int type, int signal)
{
    struct init_order message = {type, signal};

    /* Never waits. A full channel loses a signal, as a full queue would. */
    return send(self->reports.fd, &message, sizeof message, MSG_DONTWAIT | MSG_NOSIGNAL);
}

static void give_up(struct supervisor *self)
{
    self->failed = self->loop.done = true;
}

/* First through the leader, which can then still report what the step used. */
static void grace_ended(struct timer *timer)
{
    struct supervisor *self = OWNER_OF(timer, struct supervisor, grace);

    if (self->killed) {
        self->venue->kill(self->venue);
        return;
    }
    self->killed = true;
    order(self, ORDER_SIGNAL_ALL, SIGKILL);
    loop_after(&self->loop, timer, GRACE_MS);
}

static void limit_reached(struct limit_watch *limits, enum limit_kind kind)
{
    struct supervisor *self = OWNER_OF(limits, struct supervisor, limits);

    if (kind == LIMIT_KINDS) {
        error_set_errno(self->error, "its limits can no longer be watched");
        give_up(self);
        return;
    }
    /* A step that has been asked to wind down does not get to use more meanwhile. */
    if (self->outcome->stopped && !self->killed)
        grace_ended(&self->grace);
    if (self->outcome->stopped)
        return;
    self->outcome->stopped = limit_key(kind);
    self->reached = kind;
    if (kind != LIMIT_TIME) {
        grace_ended(&self->grace);
        return;
    }
    order(self, ORDER_WIND_DOWN, SIGTERM);
    loop_after(&self->loop, &self->grace, GRACE_MS);
}

static void stop_step(void *runner, const char *key, const char *text)
{
    struct supervisor *self = runner;

    if (outcome_takes_stop(self->outcome, key)) {
        self->outcome->stopped = key;
        self->venue->stop_text = text;
    }
    if (!self->killed && !self->loop.done)
        grace_ended(&self->grace);
}

static void stop_at_denial(void *runner, const struct denial *denial)
{
    stop_step(runner, "denial",
              arena_format("%s %s was denied, and on-deny is kill", denial->kind, denial->target));
}

static void suspend(struct supervisor *self, int signal)
{
    const struct timer *deadline = &self->limits.deadline;

    if (self->outcome->stopped || (deadline->later && deadline->due_ms <= clock_ms()))
        return;
    loop_cancel(&self->stopping);
    order(self, ORDER_SIGNAL_ALL, SIGSTOP);
    terminal_let_go(&self->terminal);
    /* An editor would stop its whole job. Only the user's own key lets a step do that. */
    if (signal == SIGTSTP && terminal_saw_suspend_key(&self->terminal))
        kill(0, SIGTSTP);
    signals_stop_self(signal, deadline->later ? deadline->due_ms : UINT64_MAX, &self->limits.step);
    self->woken_ms = clock_ms();
    terminal_refresh(&self->terminal);
    order(self, ORDER_SIGNAL_ALL, SIGCONT);
}

static void command_stopped(struct timer *timer)
{
    suspend(OWNER_OF(timer, struct supervisor, stopping), SIGTSTP);
}

static void terminal_needed(struct terminal *terminal, int signal)
{
    struct supervisor *self = OWNER_OF(terminal, struct supervisor, terminal);

    if (clock_ms() - self->woken_ms > WAKING_MS)
        suspend(self, signal);
}

static void pass_on(struct supervisor *self, int signal, bool from_kernel)
{
    bool on_terminal = self->job->command.pty.wanted;

    /* `fg` came before sbx had stopped. */
    if (signal == SIGCONT && self->stopping.later) {
        loop_cancel(&self->stopping);
        order(self, ORDER_SIGNAL_GROUP, SIGCONT);
    }
    if (signal == SIGCONT || (signal == SIGWINCH && from_kernel && on_terminal)) {
        /* The step's own terminal announces a new size. */
        terminal_refresh(&self->terminal);
    } else if (signal == SIGTTIN || signal == SIGTTOU ||
               (signal == SIGTSTP && !(from_kernel && on_terminal))) {
        suspend(self, signal);
    } else {
        self->signalled = true;
        /* A shell that is hung up tells its jobs, and means all of each. */
        bool to_group = from_kernel || (signal == SIGHUP && on_terminal);
        order(self, to_group ? ORDER_SIGNAL_GROUP : ORDER_SIGNAL_COMMAND, signal);
    }
}

static void signal_arrived(struct watch *watch, uint32_t events)
{
    struct supervisor *self = OWNER_OF(watch, struct supervisor, signals);
    struct signalfd_siginfo info;

    (void)events;
    /* SIGPIPE and SIGXFSZ from sbx's own writes are not the step's business. */
    while (read(watch->fd, &info, sizeof info) == sizeof info)
        if ((pid_t)info.ssi_pid != getpid())
            pass_on(self, (int)info.ssi_signo, info.ssi_code == SI_KERNEL);
}

static void sandbox_ready(struct supervisor *self, struct channel_fds *fds)
{
    const struct pty_request *pty = &self->job->command.pty;
    struct venue *venue = self->venue;
    int ends[PTY_ENDS];

    if (pty->wanted && fds->count < PTY_ENDS) {
        error_set(self->error, "out of descriptors (raise ulimit -n)");
        give_up(self);
        return;
    }
    if (pty->wanted)
        memcpy(ends, fds->items + (fds->count -= PTY_ENDS), sizeof ends);
    if (venue->ready && venue->ready(venue, fds, self->error) < 0) {
        give_up(self);
        return;
    }
    self->limits.step = (struct step_view){venue->handles.items[HANDLE_PROC], venue->leader};
    if (pty->wanted)
        terminal_start(&self->terminal, &self->loop, pty, ends, self->limits.step);
    const int *handles = venue->handles.items;
    const struct memory_sources sources = {handles[HANDLE_PROC], handles[HANDLE_GIT_COPIES],
                                           handles[HANDLE_SEGMENTS]};
    if (limits_watch(&self->limits, sources, venue->egress, self->error) < 0)
        give_up(self);
}

static void step_ended(struct supervisor *self, const struct init_report *report)
{
    struct outcome *outcome = self->outcome;

    outcome->has_run = true;
    outcome->exit = WIFEXITED(report->wait_status) ? WEXITSTATUS(report->wait_status) : -1;
    outcome->signal = WIFSIGNALED(report->wait_status) ? WTERMSIG(report->wait_status) : 0;
    outcome->lingers = report->lingers && !outcome->stopped;
    outcome->cpu_ms = report->cpu_ms;
    outcome->memory_peak = report->memory_peak;
    self->limits.orphans_disk = report->disk_bytes;
    terminal_let_go(&self->terminal);
    if (report->stage == STAGE_GAVE_UP) {
        *self->error = report->error;
        self->failed = true;
        outcome->exit = -1; /* even if the command got to its end first */
    }
    self->ended = report->lingers == outcome->lingers;
    self->loop.done = true;
}

static void init_vanished(struct supervisor *self)
{
    self->outcome->signal = SIGKILL;
    self->loop.done = self->vanished = true;
    if (self->limits.step.proc < 0) {
        error_set(self->error, "the sandbox's first process died before the command started");
        self->outcome->signal = 0;
        self->failed = true;
        self->may_have_run = false;
    }
}

static int start_listener(struct supervisor *self, int problem, struct channel_fds *fds)
{
    const int *handles = self->venue->handles.items;
    const bool has_filter = self->listener.notify->holds_refusals;

    if (problem)
        return listener_do_without(&self->listener, problem, self->error);
    if (fds->count != 1U + has_filter) {
        channel_close_fds(fds);
        return fail(self->error, "out of descriptors (raise ulimit -n)");
    }
    OWNED_FD filter = has_filter ? fds->items[0] : -1;
    struct sandbox_handles sandbox = {handles[HANDLE_ROOT], handles[HANDLE_MOUNT_NAMESPACE],
                                      handles[HANDLE_GIT_COPIES], handles[HANDLE_PRIVATE_TMPFS]};
    return listener_start(&self->listener, fds->items[has_filter], filter, sandbox, self->error);
}

static void report_arrived(struct watch *watch, uint32_t events)
{
    struct supervisor *self = OWNER_OF(watch, struct supervisor, reports);
    struct init_report report;
    struct channel_fds fds;

    (void)events;
    int heard = channel_receive(watch->fd, &report, sizeof report, &fds);
    if (heard < 0) {
        error_set_errno(self->error, "its reports cannot be read");
        give_up(self);
    } else if (!heard) {
        init_vanished(self);
    } else if (report.type == REPORT_READY) {
        sandbox_ready(self, &fds);
    } else if (report.type == REPORT_LISTENER) {
        self->may_have_run = !(report.error.code && self->job->command.notify.is_required);
        if (start_listener(self, report.error.code, &fds) < 0)
            give_up(self);
    } else if (report.type == REPORT_STARTED) {
        self->terminal.command = report.command;
    } else if (report.type == REPORT_STOPPED) {
        if (self->terminal.console.controlling && !self->stopping.later)
            loop_after(&self->loop, &self->stopping, TIDY_MS);
    } else if (report.type == REPORT_USAGE) {
        self->limits.orphans_disk = report.disk_bytes;
    } else if (report.type == REPORT_ENDED) {
        step_ended(self, &report);
    } else {
        *self->error = report.error;
        self->may_have_run = false;
        if (report.stage == STAGE_EXEC)
            self->outcome->exit = explain_exec_failure(self->venue, self->error);
        else if (!self->venue->box && report.stage != STAGE_DISPLAY)
            explain_start_failure(self->error);
        give_up(self);
    }
}

/* So that a pipe's other end sees the step close it, and there is room for many connections. */
static void let_go_of_descriptors(const struct command *command)
{
    OWNED_FD null = open("/dev/null", O_RDWR | O_CLOEXEC);

    list_each (fd, &command->fds)
        if (*fd != STDERR_FILENO && dup3(null, *fd, O_CLOEXEC) < 0 && *fd != null)
            close(*fd);
    site_raise_open_files();
}

static int watch_step(struct supervisor *self)
{
    if (loop_watch(&self->loop, &self->reports, EPOLLIN) < 0 ||
        loop_watch(&self->loop, &self->signals, EPOLLIN) < 0)
        return fail_errno(self->error, "cannot wait for the step");
    /* If init is gone, its report says why. */
    if (order(self, ORDER_GO, 0) < 0 && errno != EPIPE && errno != ECONNRESET)
        return fail_errno(self->error, "cannot tell the step to start");
    self->may_have_run = true;
    return loop_run(&self->loop, self->error);
}

static int patience_ms(const struct supervisor *self)
{
    const struct timer *deadline = &self->limits.deadline;
    uint64_t now = clock_ms();

    if (self->outcome->stopped || (self->outcome->signal && self->signalled))
        return GRACE_MS;
    if (!deadline->later || deadline->due_ms > now + INT_MAX)
        return -1;
    return deadline->due_ms > now + GRACE_MS ? (int)(deadline->due_ms - now) : GRACE_MS;
}

/* Returns whether it is a signal that ends the wait, and sbx with it. */
static bool is_interrupted(struct supervisor *self, const struct signalfd_siginfo *info)
{
    int signal = (int)info->ssi_signo;

    if (signal != SIGINT && signal != SIGTERM && signal != SIGHUP && signal != SIGQUIT)
        return false;
    self->outcome->exit = -1;
    self->outcome->signal = signal;
    self->signalled = true;
    return true;
}

/* A reader that takes no output holds sbx as it would the command: until a signal or a limit. */
static void finish_output(struct supervisor *self)
{
    struct signalfd_siginfo info;

    terminal_let_go(&self->terminal);
    output_let_go(&self->limits.output);
    while (!(terminal_drain(&self->terminal, self->signals.fd, patience_ms(self)) &&
             output_drain(&self->limits.output, self->signals.fd, patience_ms(self))) &&
           read(self->signals.fd, &info, sizeof info) == sizeof info &&
           !is_interrupted(self, &info))
        continue;
    if (self->outcome->lingers && self->terminal.loop)
        channel_send(self->limits.output.leftovers[1], "", 1,
                     &(struct channel_fds){{self->terminal.master.fd}, 1});
    terminal_close(&self->terminal);

    struct outcome *outcome = self->outcome;
    int problem = output_close(&self->limits.output);
    if (!problem || outcome->stopped ||
        (problem == ETIMEDOUT && outcome->signal && self->signalled))
        return;
    if (problem == ETIMEDOUT && self->limits.deadline.later &&
        self->limits.deadline.due_ms <= clock_ms()) {
        outcome->stopped = limit_key(self->reached = LIMIT_TIME);
        return;
    }
    outcome->error =
        arena_format("some of the step's output was lost: %s",
                     problem == ETIMEDOUT ? "its relay was killed" : strerror(problem));
    if (outcome->exit == 0)
        outcome->exit = -1;
    /* That would pass for a reader who had seen enough. */
    if (outcome->signal == SIGPIPE)
        outcome->signal = 0;
}

static void finish_network(struct supervisor *self)
{
    limits_stop_watching(&self->limits);
    loop_cancel(&self->grace);
    loop_cancel(&self->stopping);
    loop_watch(&self->loop, &self->reports, 0);
    loop_watch(&self->loop, &self->signals, 0);
    if (!self->venue->egress)
        return;
    egress_stop(self->venue->egress);

    const struct traffic_share *totals = egress_totals(self->venue->egress);
    self->outcome->uploaded = totals->bytes[UPLOAD];
    self->outcome->downloaded = totals->bytes[DOWNLOAD];
    self->outcome->top_upload_target = traffic_top_target(totals);
}

static void name_the_limit(struct supervisor *self)
{
    struct outcome *outcome = self->outcome;
    const struct policy *policy = self->job->policy;
    enum limit_kind unheard = limits_settle(&self->limits, outcome);

    if (!outcome->stopped && unheard != LIMIT_KINDS && self->limits.step.proc >= 0)
        outcome->stopped = limit_key(self->reached = unheard);
    if (outcome->stopped)
        limit_announce("stopped", outcome->stopped,
                       self->venue->stop_text ?: limit_reached_text(policy, self->reached));
    else if (outcome->signal == SIGXFSZ && policy->limits[LIMIT_FILE_SIZE].value)
        say("%s", limit_reached_text(policy, LIMIT_FILE_SIZE));
    else if (self->vanished && !self->failed && !self->killed && !outcome->error)
        say_error("the step ended, since %s was killed",
                  self->venue->box ? "its leader or its box" : "the sandbox's first process");
}

/* The child goes on with the loop, and this process has no more use for it. */
static void hand_over(struct supervisor *self, int tether)
{
    loop_cancel(&self->stopping);
    loop_watch(&self->loop, &self->signals, 0);
    self->venue->detach(self->venue);
    undo_pause();
    audit_flush();
    pid_t child = fork();

    if (child == 0) {
        self->outcome->denials.heard = NULL;
        terminal_abandon(&self->terminal);
        fd_close(&self->outcome->result_fd);
        linger(self->venue, &self->limits, &self->listener, &self->reports, tether);
    }
    if (child < 0) {
        say_error("ended the step's background processes: %s", strerror(errno));
        self->outcome->lingers = self->ended = false;
        return;
    }
    cleanup_hand_over();
    undo_hand_over();
    audit_use_loop(NULL);
    fd_close(&self->loop.epoll);
}

static bool can_write_workspace(const struct supervisor *self, const struct workspace *workspace)
{
    const struct policy *policy = self->job->policy;

    if (workspace->refused || (self->venue->box && self->venue->box->staged))
        return false;
    list_each (rule, &policy->paths)
        if (rule->kind == PATH_WRITE &&
            (path_under(rule->path, workspace->path) || path_under(workspace->path, rule->path)))
            return true;
    return policy->workspace == WORKSPACE_WRITE;
}

/* Returns whether the step's writes are recorded. */
static bool begin_undo(const struct supervisor *self, const struct step_request *request)
{
    const struct workspace *workspace = request->workspace;

    if (!can_write_workspace(self, workspace))
        return false;
    if (self->job->command.spec->is_checked)
        undo_begin(workspace->path, self->outcome->id, request->argv, request->box);
    else
        undo_store_note_unchecked(workspace->path);
    return self->job->command.spec->is_checked;
}

static int add_approver(void *context, int channel)
{
    struct venue *venue = context;

    return venue->add_approver(venue, channel);
}

static struct asking *start_asking(struct supervisor *self, const struct step_request *request)
{
    const struct asking_options options = {
        .loop = &self->loop,
        .policy = request->policy,
        .terminal = request->is_unattended ? NULL : &self->terminal,
        .step = self->outcome->id,
        .workspace = request->workspace->path,
        .argv = request->argv,
        .add_approver = add_approver,
        .context = self->venue,
    };

    return asking_start(&options, self->error);
}

static void follow(struct supervisor *self, const struct step_request *request)
{
    struct venue *venue = self->venue;
    struct asking *asking = NULL;
    settings_file_list git_settings = {0};
    bool is_recorded = begin_undo(self, request);

    if (self->job->policy->workspace == WORKSPACE_WRITE && !request->workspace->refused &&
        !(venue->box && venue->box->staged))
        deletions_begin(&self->deletions, request->workspace->path);
    self->deletions.is_recorded = is_recorded;
    if (venue->prepare(venue, self->error) < 0 || record_start(request, self->error) < 0 ||
        (request->policy->ask && !(asking = start_asking(self, request))) || watch_step(self) < 0)
        self->failed = true;
    asking_stop(asking);
    listener_command_ended(&self->listener, self->outcome->exit > 0 ||
                                                (self->outcome->signal && !self->outcome->stopped));
    if (self->outcome->lingers)
        hand_over(self, request->tether);
    listener_stop(&self->listener, self->outcome->lingers);
    if (is_recorded)
        git_settings = undo_settings_read(request->workspace->path);
    venue->close(venue, !self->ended             ? ENDING_UNHEARD
                        : self->outcome->lingers ? ENDING_LINGERS
                                                 : ENDING_WHOLE);
    undo_settings_record(&git_settings);
    undo_end();
}

int supervise(const struct step_request *request, struct venue *venue,
              const struct enforcement *enforcement, struct error *error)
{
    struct init_job *job = venue->job;
    struct supervisor self = {
        .job = job, .venue = venue, .outcome = venue->outcome, .error = error};
    uint64_t began_ms = clock_ms();
    OWNED_FD signals = signals_take(&job->command, error);

    venue->loop = &self.loop;
    venue->stop = stop_step;
    venue->runner = &self;
    if (signals < 0 || loop_open(&self.loop, error) < 0 ||
        console_find(&self.terminal.console, &job->command, error) < 0)
        return -1;
    self.listener = (struct listener){.spec = venue->box_spec ?: job->command.spec,
                                      .loop = &self.loop,
                                      .notify = &job->command.notify,
                                      .renames_only = job->wall,
                                      .policy = job->policy,
                                      .workspace = request->workspace,
                                      .argv = job->command.argv,
                                      .environment = job->command.environment,
                                      .box = venue->box ? venue->box->name : NULL,
                                      .box_programs = venue->box_programs,
                                      .masked = &self.outcome->masked,
                                      .denials = &self.outcome->denials,
                                      .held = &self.outcome->held};
    if (!job->wall)
        self.listener.exposed = descriptors_exposed(&job->command, job->policy, venue->box);
    if (listener_open(&self.listener, error) < 0)
        return -1;
    self.limits =
        (struct limit_watch){.loop = &self.loop,
                             .policy = job->policy,
                             .cgroup = enforcement->cgroup.path ? &enforcement->cgroup : NULL,
                             .reached = limit_reached,
                             .step.proc = -1,
                             .wants_peak = self.outcome->is_wanted};
    for (enum limit_kind kind = 0; kind < LIMIT_KINDS; kind++)
        self.limits.is_polled[kind] = enforcement->holders[kind] == HELD_BY_POLLING;
    if ((venue->open && venue->open(venue, error) < 0) ||
        output_divert(&self.limits.output, job->policy->limits[LIMIT_OUTPUT].value, venue->box,
                      job->command.spec->uid, error) < 0)
        return -1;
    int started = venue->start(venue, error);
    output_restore(&self.limits.output);
    if (started < 0)
        return -1;
    let_go_of_descriptors(&job->command);
    /* A terminal that polls writable can still block, unless it is sbx's own open file. */
    if (self.terminal.console.on_stream[STDERR_FILENO])
        dup2(self.terminal.console.fd, STDERR_FILENO);

    self.reports = (struct watch){.fd = venue->channel, .ready = report_arrived};
    self.signals = (struct watch){.fd = signals, .ready = signal_arrived};
    self.grace.expired = grace_ended;
    self.stopping.expired = command_stopped;
    self.terminal.must_stop = terminal_needed;
    self.outcome->denials.heard = job->policy->on_deny == ON_DENY_KILL ? stop_at_denial : NULL;
    self.outcome->denials.context = &self;
    audit_use_loop(&self.loop);
    follow(&self, request);
    finish_output(&self);
    finish_network(&self);
    audit_use_loop(NULL);
    self.outcome->denials.heard = NULL;
    name_the_limit(&self);
    alarms_sum_up(self.outcome, deletions_find(&self.deletions, clock_ms() - began_ms));
    if (self.failed && self.may_have_run) {
        self.outcome->signal = SIGKILL;
        error_prefix(error, "killed the step: ");
    }
    return self.failed ? -1 : 0;
}
