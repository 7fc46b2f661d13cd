#include "executor/leader.h"

#include "util/fd.h"
#include "util/process_list.h"

#include <errno.h>
#include <poll.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    MOST_KILL_ROUNDS = 200,
    KILL_PAUSE_MS = 5,
};

struct leader leader_new(const struct command *command, int channel)
{
    return (struct leader){
        .command = command, .channel = channel, .child_events = -1, .terminal = -1};
}

void leader_hear_last_word(int channel, struct error *error)
{
    struct init_report report;

    if ((error->code == EPIPE || error->code == ECONNRESET) &&
        channel_receive(channel, &report, sizeof report, NULL) > 0 && report.type == REPORT_FAILED)
        *error = report.error;
}

int leader_await_go(struct leader *self, struct channel_fds *fds)
{
    struct init_order order;
    int heard = channel_receive(self->channel, &order, sizeof order, fds);

    if (heard < 0)
        return fail_errno(&self->report.error, "cannot hear from the supervisor");
    return heard ? 0 : fail(&self->report.error, "the supervisor is gone");
}

int leader_prepare(struct leader *self, const char *start, struct channel_fds *fds)
{
    struct error *error = &self->report.error;
    const struct pty_request *pty = &self->command->pty;
    sigset_t children;

    if (chdir(start) < 0)
        return fail_errno(error, "cannot enter the current folder %s", start);
    sigemptyset(&children);
    sigaddset(&children, SIGCHLD);
    self->child_events = signalfd(-1, &children, SFD_CLOEXEC | SFD_NONBLOCK);
    if (self->child_events < 0)
        return fail_errno(error, "cannot watch the step's processes");
    return pty->wanted && (self->terminal = pty_open(pty, fds, error)) < 0 ? -1 : 0;
}

/* Never waits: a supervisor that is not reading must not keep the leader from its orders. */
void leader_notify(struct leader *self, int type)
{
    if (type == REPORT_USAGE ? !self->command->reports_usage : self->terminal < 0)
        return;
    self->report.type = type;
    self->report.command = self->command_pid;
    send(self->channel, &self->report, sizeof self->report, MSG_DONTWAIT | MSG_NOSIGNAL);
}

int leader_report_ready(struct leader *self, struct channel_fds *fds)
{
    self->report.type = REPORT_READY;
    if (channel_send(self->channel, &self->report, sizeof self->report, fds) < 0)
        return fail_errno(&self->report.error, "cannot reach the supervisor");
    channel_close_fds(fds);
    return 0;
}

int leader_start_command(struct leader *self)
{
    bool exec_failed = false;

    self->command_pid = command_spawn(self->command, self->terminal, self->channel, &exec_failed,
                                      &self->report.error);
    if (exec_failed)
        self->report.stage = STAGE_EXEC;
    return self->command_pid < 0 ? -1 : 0;
}

int leader_spawn(struct leader *self, struct channel_fds *fds)
{
    if (leader_report_ready(self, fds) < 0 || leader_start_command(self) < 0)
        return -1;
    /* A stage keeps a folder in view while it is in use, even if the host replaces it. */
    if (self->command->in_box && chdir("/") < 0)
        return fail_errno(&self->report.error, "cannot leave the current folder");
    leader_notify(self, REPORT_STARTED);
    fd_close_others(0, (int[]){self->channel, self->child_events, self->terminal}, 3);
    return 0;
}

static void count_usage(struct init_report *report)
{
    struct rusage usage = {0};

    getrusage(RUSAGE_CHILDREN, &usage);
    report->cpu_ms = (usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) * 1000 +
                     (usage.ru_utime.tv_usec + usage.ru_stime.tv_usec) / 1000;
    report->memory_peak = (uint64_t)usage.ru_maxrss * 1024;
    report->disk_bytes = (uint64_t)usage.ru_oublock * 512;
}

/* Returns whether any process is left. */
static bool reap(struct leader *self, int flags)
{
    int status;
    pid_t pid;

    while ((pid = waitpid(-1, &status, flags | __WALL)) > 0) {
        if (pid != self->command_pid || self->command_ended)
            continue;
        if (!WIFSTOPPED(status)) {
            self->command_ended = true;
            self->report.wait_status = status;
        } else if (!self->frozen && !(self->command->in_box && WSTOPSIG(status) == SIGSTOP)) {
            /* In a box, SIGSTOP is a pause of the whole, which is nothing to the caller's shell. */
            leader_notify(self, REPORT_STOPPED);
        }
    }
    count_usage(&self->report);
    if (pid == 0)
        leader_notify(self, REPORT_USAGE);
    return pid == 0;
}

static void signal_all(const struct leader *self, int signal)
{
    if (!self->command->in_box) {
        kill(-1, signal);
        return;
    }
    OWNED_FD proc = open("/proc", O_PATH | O_CLOEXEC);
    PROCESS_LIST(processes);

    process_list_of_step(&(struct step_view){proc, getpid()}, NULL, &processes);
    for (size_t i = 0; i < processes.count; i++) {
        pid_t pid = processes.items[i].pid, group = signal == SIGKILL ? getpgid(pid) : 0;
        /* A group lies within a session, and so within the step. No fork outruns its signal. */
        if (!processes.items[i].is_leader)
            kill(group > 1 && group != getpid() ? -group : pid, signal);
    }
}

bool leader_end_all(struct leader *self)
{
    struct signalfd_siginfo child;

    if (!self->command->in_box) {
        kill(-1, SIGKILL);
        return !reap(self, 0);
    }
    for (int round = 0; round < MOST_KILL_ROUNDS && reap(self, WNOHANG); round++) {
        signal_all(self, SIGKILL);
        if (poll(&(struct pollfd){self->child_events, POLLIN, 0}, 1, KILL_PAUSE_MS) > 0 &&
            read(self->child_events, &child, sizeof child) < 0)
            break;
    }
    return !reap(self, WNOHANG);
}

static void obey(struct leader *self, const struct init_order *order)
{
    pid_t group = self->terminal >= 0 ? tcgetpgrp(self->terminal) : -1;

    if (order->type != ORDER_SIGNAL_COMMAND && order->type != ORDER_SIGNAL_GROUP) {
        self->frozen = order->signal == SIGSTOP;
        signal_all(self, order->signal);
    } else if (!self->command_ended &&
               (order->type == ORDER_SIGNAL_COMMAND ||
                kill(group > 1 ? -group : -self->command_pid, order->signal) < 0)) {
        kill(self->command_pid, order->signal);
    }

    if (order->type == ORDER_WIND_DOWN) {
        self->winding_down = true;
        signal_all(self, SIGCONT);
    }
}

void leader_give_up(struct leader *self, const char *what)
{
    error_set_errno(&self->report.error, "the leader cannot %s", what);
    self->report.stage = STAGE_GAVE_UP;
}

bool leader_take_order(struct leader *self, struct init_order *order)
{
    int heard = channel_receive(self->channel, order, sizeof *order, NULL);

    if (heard < 0)
        leader_give_up(self, "read orders");
    return heard > 0 && !(order->type == ORDER_SIGNAL_ALL && order->signal == SIGKILL);
}

bool leader_serve(struct leader *self)
{
    struct pollfd events[] = {{self->child_events, POLLIN, 0}, {self->channel, POLLIN, 0}};
    bool had_ended = self->command_ended;
    struct signalfd_siginfo child;
    struct init_order order;

    while (poll(events, COUNT(events), -1) >= 0 || errno == EINTR) {
        if (events[0].revents && read(self->child_events, &child, sizeof child) > 0) {
            if (!reap(self, WNOHANG | WUNTRACED))
                return false;
            if (self->command_ended && !had_ended && !self->winding_down)
                return true;
        }
        if (events[1].revents) {
            if (!leader_take_order(self, &order))
                return false;
            obey(self, &order);
        }
    }
    leader_give_up(self, "wait for events");
    return false;
}
