#include "supervisor/events.h"

#include "supervisor/explain.h"
#include "supervisor/report.h"
#include "supervisor/signals.h"
#include "util/fd.h"

#include <errno.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    TIDY_MS = 50,    /* for a pager to restore the screen once its parent has stopped */
    WAKING_MS = 200, /* for a step that `kill %1` woke to die before it is stopped again */
};

/* ---- Stopping the step ---- */

static void give_up(struct supervisor *self)
{
    self->failed = self->loop.done = true;
}

/*
 * First through the executor, which can then still report what the step used. If it does not obey,
 * or need not be asked, the loop ends, and the sandbox's owner does the killing.
 */
void event_grace_ended(struct timer *timer)
{
    struct supervisor *self = OWNER_OF(timer, struct supervisor, grace);

    if (self->killed || (self->has_own_kernel && !self->step->box)) {
        self->outcome->signal = SIGKILL;
        self->outcome->has_run = self->killed = self->loop.done = true;
        return;
    }
    self->killed = true;
    client_tell(self->executor, FRAME_SIGNAL_ALL, SIGKILL);
    loop_after(&self->loop, timer, GRACE_MS);
}

static void wind_down(struct supervisor *self)
{
    client_tell(self->executor, FRAME_WIND_DOWN, SIGTERM);
    loop_after(&self->loop, &self->grace, GRACE_MS);
}

void event_session_ended(struct session_watch *session)
{
    struct supervisor *self = OWNER_OF(session, struct supervisor, session);

    if (self->outcome->stopped)
        return;
    self->outcome->stopped = SESSION_KEY;
    self->outcome->stop_text = SESSION_ENDED;
    wind_down(self);
}

void event_limit_reached(struct limit_watch *limits, enum limit_kind kind)
{
    struct supervisor *self = OWNER_OF(limits, struct supervisor, limits);

    if (kind == LIMIT_KINDS) {
        error_set_errno(self->error, "its limits can no longer be watched");
        give_up(self);
        return;
    }
    /* A step that has been asked to wind down does not get to use more meanwhile. */
    if (self->outcome->stopped && !self->killed)
        event_grace_ended(&self->grace);
    if (self->outcome->stopped)
        return;
    self->outcome->stopped = limit_key(kind);
    self->reached = kind;
    if (kind == LIMIT_TIME)
        wind_down(self);
    else
        event_grace_ended(&self->grace);
}

void event_stop_wanted(void *context, const char *key, const char *text)
{
    struct supervisor *self = context;

    if (outcome_takes_stop(self->outcome, key)) {
        self->outcome->stopped = key;
        self->outcome->stop_text = text;
    }
    if (!self->killed && !self->loop.done)
        event_grace_ended(&self->grace);
}

void event_denial_heard(void *context, const struct denial *denial)
{
    event_stop_wanted(
        context, "denial",
        arena_format("%s %s was denied, and on-deny is kill", denial->kind, denial->target));
}

/* ---- Signals and the terminal ---- */

static void refresh_terminal(struct supervisor *self)
{
    terminal_refresh(&self->terminal);
    client_resize(self->executor);
}

static void suspend(struct supervisor *self, int signal)
{
    const struct timer *deadline = &self->limits.deadline;

    if (self->outcome->stopped || (deadline->later && deadline->due_ms <= clock_ms()))
        return;
    loop_cancel(&self->stopping);
    client_tell(self->executor, FRAME_SIGNAL_ALL, SIGSTOP);
    terminal_let_go(&self->terminal);
    /* An editor would stop its whole job. Only the user's own key lets a step do that. */
    if (signal == SIGTSTP && terminal_saw_suspend_key(&self->terminal))
        kill(0, SIGTSTP);
    signals_stop_self(signal, deadline->later ? deadline->due_ms : UINT64_MAX, &self->limits.step);
    self->woken_ms = clock_ms();
    refresh_terminal(self);
    client_tell(self->executor, FRAME_SIGNAL_ALL, SIGCONT);
}

void event_command_stopped(struct timer *timer)
{
    suspend(OWNER_OF(timer, struct supervisor, stopping), SIGTSTP);
}

void event_terminal_needed(struct terminal *terminal, int signal)
{
    struct supervisor *self = OWNER_OF(terminal, struct supervisor, terminal);

    if (clock_ms() - self->woken_ms > WAKING_MS)
        suspend(self, signal);
}

static void pass_on(struct supervisor *self, int signal, bool from_kernel)
{
    bool on_terminal = self->step->exec.options.has_terminal;

    /* `fg` came before sbx had stopped. */
    if (signal == SIGCONT && self->stopping.later) {
        loop_cancel(&self->stopping);
        client_tell(self->executor, FRAME_SIGNAL_GROUP, SIGCONT);
    }
    if (signal == SIGCONT || (signal == SIGWINCH && from_kernel && on_terminal)) {
        /* The step's own terminal announces a new size. */
        refresh_terminal(self);
    } else if (signal == SIGTTIN || signal == SIGTTOU ||
               (signal == SIGTSTP && !(from_kernel && on_terminal))) {
        suspend(self, signal);
    } else {
        self->signalled = true;
        /* A shell that is hung up tells its jobs, and means all of each. */
        bool to_group = from_kernel || (signal == SIGHUP && on_terminal);
        client_tell(self->executor, to_group ? FRAME_SIGNAL_GROUP : FRAME_SIGNAL_COMMAND, signal);
    }
}

void event_signal_arrived(struct watch *watch, uint32_t events)
{
    struct supervisor *self = OWNER_OF(watch, struct supervisor, signals);
    struct signalfd_siginfo info;

    (void)events;
    /* SIGPIPE and SIGXFSZ from sbx's own writes are not the step's business. */
    while (read(watch->fd, &info, sizeof info) == sizeof info)
        if ((pid_t)info.ssi_pid != getpid())
            pass_on(self, (int)info.ssi_signo, info.ssi_code == SI_KERNEL);
}

/* ---- The executor's reports ---- */

static void listener_arrived(struct supervisor *self, int problem, struct channel_fds *fds)
{
    const int fd = fds->count ? fd_take(fds->items) : -(problem ?: EPROTO);

    self->may_have_run = fd >= 0 || !self->traps.is_required;
    if (listener_start(&self->listener, fd, self->handles, self->error) < 0)
        give_up(self);
}

static void command_started(struct supervisor *self, pid_t command, struct channel_fds *ends)
{
    if (ends->count != PTY_ENDS)
        return;
    /* The relay looks this number up in the host kernel's /proc. */
    self->terminal.command = self->has_own_kernel ? 0 : command;
    terminal_start(&self->terminal, &self->loop, &self->step->exec.options.modes, ends->items,
                   self->limits.step);
    ends->count = 0;
}

static void command_ended(struct supervisor *self, int status, bool has_background)
{
    struct outcome *outcome = self->outcome;

    outcome->has_run = self->loop.done = true;
    outcome->exit = WIFEXITED(status) ? WEXITSTATUS(status) : -1;
    outcome->signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
    outcome->has_background = has_background && self->step->box && !outcome->stopped;
    self->limits.output.has_background = outcome->has_background;
}

static void executor_failed(struct supervisor *self, const struct client_report *report)
{
    *self->error = report->error;
    self->may_have_run = self->outcome->has_run = report->status.number == FAILED_RUNNING;
    if (report->status.number == FAILED_EXECVE)
        self->outcome->exit = explain_exec_failure(self->step, self->error);
    else if (report->status.number == FAILED_SETUP && !self->step->box)
        explain_start_failure(self->step->policy, self->error);
    give_up(self);
}

void event_executor_reported(struct executor_client *client, const struct client_report *report,
                             struct channel_fds *fds)
{
    struct supervisor *self = client->owner;
    const enum executor_frame type = report->type;

    if (type == FRAME_LISTENER && self->traps.count) {
        listener_arrived(self, report->status.number, fds);
    } else if (type == FRAME_STARTED) {
        command_started(self, report->status.number, fds);
    } else if (type == FRAME_STOPPED) {
        if (self->terminal.console.controlling && !self->stopping.later)
            loop_after(&self->loop, &self->stopping, TIDY_MS);
    } else if (type == FRAME_USAGE) {
        limits_take_report(&self->limits, &client->usage);
    } else if (type == FRAME_BACKGROUND || type == FRAME_EXITED) {
        limits_take_report(&self->limits, &client->usage);
        command_ended(self, report->status.number, type == FRAME_BACKGROUND);
    } else if (type == FRAME_FAILED) {
        executor_failed(self, report);
    } else if (type == FRAME_LOST && report->error.code) {
        *self->error = report->error;
        give_up(self);
    } else if (type == FRAME_LOST) {
        self->outcome->signal = SIGKILL;
        self->loop.done = self->vanished = true;
    }
}
