#include "supervisor/supervisor.h"

#include "net/dial/inspection.h"
#include "supervisor/asking.h"
#include "supervisor/box/own_executor.h"
#include "supervisor/command.h"
#include "supervisor/events.h"
#include "supervisor/explain.h"
#include "supervisor/limits/tail.h"
#include "supervisor/report.h"
#include "supervisor/signals.h"
#include "undo/git_settings.h"
#include "undo/recorder.h"
#include "undo/store.h"
#include "util/cleanup.h"
#include "util/fd.h"
#include "util/front.h"
#include "util/path.h"
#include "util/say.h"

#include <errno.h>
#include <limits.h>
#include <string.h>
#include <sys/signalfd.h>
#include <unistd.h>

/* ---- Starting the command ---- */

/* Decides which of the step's system calls are to be trapped, and so completes its filters. */
static int open_listener(struct supervisor *self)
{
    struct step *step = self->step;

    self->listener = (struct listener){.spec = step->spec,
                                       .loop = &self->loop,
                                       .traps = &self->traps,
                                       .policy = step->policy,
                                       .workspace = step->request->workspace,
                                       .argv = step->exec.argv,
                                       .environment = step->exec.environment,
                                       .filter = step->filter,
                                       .box = step->request->box,
                                       .makes_no_files = step->exec.options.makes_no_files,
                                       .masked = &self->outcome->masked,
                                       .denials = &self->outcome->denials,
                                       .held = &self->outcome->held,
                                       .watch.fd = -1};
    if (step->box)
        self->listener.box_programs = step->box->welcome.programs;
    list_each (descriptor, &step->exec.descriptors)
        if (step->spec->private_root)
            listener_add_inherited(&self->listener, descriptor->source);
    if (!self->has_own_kernel) {
        self->listener.exposed =
            descriptors_exposed(&step->exec, step->spec, step->policy, step->box);
        if (step->spec->separate_users && self->listener.exposed.count)
            return fail(self->error,
                        "with separate-users, the step could take over the file of descriptor %d "
                        "(pass a pipe instead)",
                        self->listener.exposed.items[0]);
        if (listener_open(&self->listener, self->error) < 0)
            return -1;
    }
    /* Separate users write nowhere that another user of the host could run a file from. */
    command_set_filters(&step->exec, step->filter, &self->traps,
                        step->spec->real_root && !step->spec->separate_users);
    return 0;
}

static void prepare_limits(struct supervisor *self)
{
    struct step *step = self->step;
    const struct enforcement *enforcement = &step->enforcement;
    const bool is_reported = self->has_own_kernel && step->box;

    self->limits =
        (struct limit_watch){.loop = &self->loop,
                             .policy = step->policy,
                             .cgroup = enforcement->cgroup.path ? &enforcement->cgroup : NULL,
                             .is_reported = is_reported,
                             .wants_peak = self->outcome->is_wanted && !is_reported,
                             .reached = event_limit_reached,
                             .step.proc = -1,
                             .output = OUTPUT_UNDIVERTED};
    if (step->box) {
        self->limits.output.log = (struct output_log){step->box->box.folder, self->outcome->id,
                                                      .conceal = inspection_redact};
        self->limits.output.vault = inspection_fds[INSPECTION_VAULT];
        self->limits.output.is_of_agent = step->request->session;
        self->limits.output.may_change_hands = front_exists();
    }
    for (enum limit_kind kind = 0; kind < LIMIT_KINDS; kind++) {
        self->limits.is_of_box[kind] = enforcement->is_of_box[kind];
        self->limits.is_polled[kind] =
            enforcement->by[kind] == ENFORCED_BY_POLLING && !enforcement->is_of_box[kind];
        if (is_reported && self->limits.is_polled[kind])
            step->exec.options.usage = REPORT_PERIODICALLY;
    }
    /* What a process has written can be read from /proc only until it is reaped. */
    if (self->limits.is_polled[LIMIT_DISK] && !self->has_own_kernel)
        step->exec.options.usage = REPORT_WHEN_REAPING;
}

static int create_sandbox(struct supervisor *self)
{
    struct services *services = self->step->services;

    services->loop = &self->loop;
    services->outcome = self->outcome;
    services->stop = event_stop_wanted;
    services->owner = self;
    if (services_create(services, self->error) < 0)
        return -1;
    self->executor = services->sandbox.executor;
    self->egress = services->egress;
    self->handles = services->sandbox.handles;
    return 0;
}

static bool can_write_workspace(const struct supervisor *self, const struct workspace *workspace)
{
    const struct policy *policy = self->step->policy;

    if (workspace->refused || (self->step->box && self->step->box->box.staged))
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
    if (self->step->spec->is_checked)
        undo_begin(workspace->path, self->outcome->id, request->typed ?: request->argv,
                   request->box);
    else
        undo_store_note_unchecked(workspace->path);
    return self->step->spec->is_checked;
}

/* All that must be in place before the command may run. It overlaps the building of the sandbox. */
static int prepare_to_run(struct supervisor *self, struct asking **asking)
{
    struct step *step = self->step;
    struct services *services = step->services;

    if (services ? services_guard(services, self->error) < 0
                 : box_client_listen(step->box, &self->loop, self->error) < 0)
        return -1;
    if (front_exists() && own_executor_follow_box(step->box, &self->listener, self->error) < 0)
        return -1;
    if (step->box && step->request->session) {
        self->session =
            (struct session_watch){&self->loop, &step->box->box, .ended = event_session_ended};
        if (session_watch_begin(&self->session, step->request->session, self->error) < 0)
            return -1;
    }
    if (record_start(step->request, self->error) < 0)
        return -1;
    if (step->policy->ask &&
        !(*asking = asking_start(step, &self->loop, &self->terminal, self->error)))
        return -1;
    self->executor->owner = self;
    if (client_watch(self->executor, &self->loop, event_executor_reported) < 0 ||
        loop_watch(&self->loop, &self->signals, EPOLLIN) < 0)
        return fail_errno(self->error, "cannot wait for the step");
    if (!services || !step->spec->has_display)
        return 0;
    if (services_connect(services, self->error) < 0)
        return -1;
    return command_start_display(&services->sandbox, step->filter, &step->exec, self->error);
}

/* So that a pipe's other end sees the step close it, and there is room for many connections. */
static void let_go_of_descriptors(const struct supervisor *self)
{
    const struct console *console = &self->terminal.console;

    descriptors_let_go(&self->step->exec);
    /* A terminal that polls writable can still block, unless it is sbx's own open file. */
    if (console->on_stream[STDERR_FILENO])
        dup2(console->fd, STDERR_FILENO);
    fd_raise_limit();
}

static int send_command(struct supervisor *self)
{
    const struct step *step = self->step;

    if (output_divert(&self->limits.output, step->policy->limits[LIMIT_OUTPUT].value, step->box,
                      step->spec->uid, self->error) < 0)
        return -1;
    const int sent = client_exec(self->executor, FRAME_EXEC, &step->exec, self->error);
    output_restore(&self->limits.output);
    if (sent < 0)
        return -1;
    self->may_have_run = true;
    let_go_of_descriptors(self);
    return 0;
}

static int watch_command(struct supervisor *self)
{
    struct services *services = self->step->services;
    const int *handles = self->handles;

    if (services && services_connect(services, self->error) < 0) {
        self->may_have_run = !services->sandbox.never_began;
        return -1;
    }
    self->listener.first_process = self->executor->pid;
    const struct memory_sources sources =
        memory_sources_of(handles, self->step->spec->private_root);
    self->limits.step =
        (struct step_view){handles[HANDLE_PROC], self->has_own_kernel ? 1 : self->executor->pid};
    if (limits_watch(&self->limits, sources, self->egress, self->error) < 0)
        return -1;
    return loop_run(&self->loop, self->error);
}

/* ---- Ending ---- */

/* The child goes on with the loop, and this process has no more use for it. */
static void hand_over(struct supervisor *self)
{
    const struct step *step = self->step;

    loop_cancel(&self->stopping);
    loop_watch(&self->loop, &self->signals, 0);
    connection_unwatch(&step->box->daemon);
    undo_pause();
    audit_flush();
    /* Behind a front, this process stays the ancestor of the step's, and so the two swap parts. */
    const bool stays = front_exists();
    const pid_t child = stays ? front_hand_over() : fork();

    if (stays ? child > 0 : child == 0) {
        if (stays)
            close(self->signals.fd);
        self->outcome->denials.heard = NULL;
        terminal_abandon(&self->terminal);
        fd_close(&self->outcome->result_fd);
        background_main(step->box, &self->limits, &self->listener, &self->session,
                        step->exec.argv[0], step->request->tether, child);
    }
    if (child < 0) {
        say_error("ended the step's background processes: %s", strerror(errno));
        self->outcome->has_background = false;
        return;
    }
    cleanup_hand_over();
    undo_hand_over();
    audit_use_loop(NULL);
    fd_close(&self->loop.epoll);
}

/* Returns once the step's processes are gone or handed over, and the guards have been checked. */
static void leave_sandbox(struct supervisor *self)
{
    struct step *step = self->step;
    const struct usage *usage = &self->executor->usage;

    limits_measure_final_tmp(&self->limits);
    if (step->services) {
        services_stop(step->services);
        usage = &step->services->sandbox.control.usage;
    } else if (self->outcome->has_background) {
        box_client_leave(step->box, ENDING_BACKGROUND);
    } else {
        box_client_leave(step->box, self->executor->has_exited ? ENDING_WHOLE : ENDING_UNHEARD);
    }
    self->outcome->cpu_ms = usage->cpu_ms;
    self->outcome->memory_peak = usage->memory_peak;
    self->limits.orphans_disk = usage->disk_bytes;
}

static void run_to_end(struct supervisor *self)
{
    const struct step *step = self->step;
    const struct workspace *workspace = step->request->workspace;
    struct outcome *outcome = self->outcome;
    struct asking *asking = NULL;
    settings_file_list git_settings = {0};
    const bool is_recorded = begin_undo(self, step->request);

    if (step->policy->workspace == WORKSPACE_WRITE && can_write_workspace(self, workspace))
        deletions_begin(&self->deletions, workspace->path);
    self->deletions.is_recorded = is_recorded;
    if (prepare_to_run(self, &asking) < 0 || send_command(self) < 0 || watch_command(self) < 0)
        self->failed = true;

    terminal_let_go(&self->terminal);
    asking_stop(asking);
    const bool has_failed = outcome->exit > 0 || (outcome->signal && !outcome->stopped);
    self->listener.handles = self->handles;
    if (tail_is_kept() && outcome->has_run && !outcome->stopped && !self->failed)
        explain_output(&self->listener, &self->limits.output, &self->terminal, self->signals.fd,
                       has_failed);
    listener_command_ended(&self->listener, has_failed);
    if (outcome->has_background)
        hand_over(self);
    listener_stop(&self->listener, outcome->has_background);
    if (is_recorded)
        git_settings = undo_settings_read(workspace->path);
    leave_sandbox(self);
    undo_settings_record(&git_settings);
    undo_end();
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
    if (self->outcome->has_background && self->terminal.loop)
        channel_send(self->limits.output.leftovers[1], "", 1,
                     &(struct channel_fds){{self->terminal.master.fd}, 1});
    terminal_close(&self->terminal);

    struct outcome *outcome = self->outcome;
    int problem = output_close(&self->limits.output) ?: client_output_problem(self->executor);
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
    loop_watch(&self->loop, &self->signals, 0);
    if (!self->egress)
        return;
    BUFFER(published, PACK_LIMIT);
    egress_list_published(self->egress, &published);
    self->outcome->published = buffer_keep(&published);
    egress_stop(self->egress);

    const struct traffic_share *totals = egress_totals(self->egress);
    self->outcome->uploaded = totals->bytes[UPLOAD];
    self->outcome->downloaded = totals->bytes[DOWNLOAD];
    self->outcome->top_upload_target = traffic_top_target(totals);
}

static void name_the_limit(struct supervisor *self)
{
    struct outcome *outcome = self->outcome;
    const struct policy *policy = self->step->policy;
    enum limit_kind unheard = limits_settle(&self->limits, outcome);

    if (!outcome->stopped && unheard != LIMIT_KINDS && self->limits.step.proc >= 0)
        outcome->stopped = limit_key(self->reached = unheard);
    if (outcome->stopped)
        limit_announce("stopped", outcome->stopped,
                       self->outcome->stop_text ?: limit_reached_text(policy, self->reached));
    else if (outcome->signal == SIGXFSZ && policy->limits[LIMIT_FILE_SIZE].value)
        say("%s", limit_reached_text(policy, LIMIT_FILE_SIZE));
    else if (self->vanished && !self->failed && !self->killed && !outcome->error)
        say_error("the step ended, since %s was killed", self->step->box
                                                             ? "its box, or sbx's process in it,"
                                                             : "the sandbox's first process");
}

int supervise(struct step *step, struct error *error)
{
    const uint64_t began_ms = clock_ms();
    struct outcome *outcome = &step->outcome;
    OWNED_FD signals =
        front_exists() ? front_take_signals() : signals_take(&step->exec.options, error);
    struct supervisor self = {.step = step,
                              .outcome = outcome,
                              .error = error,
                              .executor = step->box ? &step->box->executor : NULL,
                              .handles = step->box ? step->box->handles : NULL,
                              .has_own_kernel = step->backend->has_own_kernel,
                              .signals = {.fd = signals, .ready = event_signal_arrived},
                              .grace.expired = event_grace_ended,
                              .stopping.expired = event_command_stopped,
                              .terminal.must_stop = event_terminal_needed};

    if (signals < 0 || loop_open(&self.loop, error) < 0)
        return -1;
    if (explain_keep_output(step->policy, error) < 0)
        return -1;
    if (console_find(&self.terminal.console, &step->exec, error) < 0 || open_listener(&self) < 0)
        return -1;
    prepare_limits(&self);
    if (step->services && create_sandbox(&self) < 0)
        return -1;
    outcome->denials.heard = step->policy->on_deny == ON_DENY_KILL ? event_denial_heard : NULL;
    outcome->denials.context = &self;
    audit_use_loop(&self.loop);

    run_to_end(&self);

    finish_output(&self);
    finish_network(&self);
    audit_use_loop(NULL);
    outcome->denials.heard = NULL;
    name_the_limit(&self);
    alarms_sum_up(outcome, deletions_find(&self.deletions, clock_ms() - began_ms));
    if (self.failed && self.may_have_run) {
        outcome->signal = SIGKILL;
        error_prefix(error, "killed the step: ");
    }
    return self.failed ? -1 : 0;
}
