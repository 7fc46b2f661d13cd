#include "executor/box_init.h"

#include "executor/box_leader.h"
#include "util/fd.h"
#include "util/process_list.h"

#include <errno.h>
#include <poll.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    MOST_KILL_ROUNDS = 400,
    KILL_PAUSE_US = 5000,
    RESTOP_MS = 250, /* a paused process can have set a timer to continue it */
};

struct box_init {
    const struct init_job *job;
    LIST(pid_t) leaders; /* and the display's server */
    bool is_paused;
};

static void lead(struct box_init *self, int channel)
{
    pid_t pid = fork();
    int problem = errno;

    if (pid == 0)
        box_leader_main(self->job->policy, channel);
    if (pid > 0) {
        list_push(&self->leaders, pid);
        return;
    }
    struct init_report report = {.type = REPORT_FAILED};
    errno = problem;
    error_set_errno(&report.error, "cannot start a process in the box");
    channel_send(channel, &report, sizeof report, NULL);
}

static bool is_leader(const struct box_init *self, pid_t pid)
{
    list_each (leader, &self->leaders)
        if (*leader == pid)
            return true;
    return false;
}

/* Returns how many there were, or -1. A leader's orphans come to it, so init's are a dead one's. */
static int kill_strays(const struct box_init *self)
{
    OWNED_FD proc = open("/proc", O_PATH | O_CLOEXEC);
    PROCESS_LIST(processes);
    int count = 0;

    if (process_list_read(proc, &processes) < 0)
        return -1;
    for (size_t i = 0; i < processes.count; i++) {
        struct process *process = &processes.items[i];
        if (process->parent == 1 && !is_leader(self, process->pid)) {
            process_list_mark_descendants(&processes, process->pid, NULL);
            process->is_marked = true;
        }
    }
    for (size_t i = 0; i < processes.count; i++)
        if (processes.items[i].is_marked && ++count)
            kill(processes.items[i].pid, SIGKILL);
    return count;
}

/* Returns whether a leader has died with its work undone. */
static bool reap(struct box_init *self)
{
    bool has_strays = false;
    int status;

    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG | WUNTRACED | __WALL)) > 0;) {
        if (WIFSTOPPED(status)) {
            /* A step must not get away from its limits by stopping its leader. */
            if (is_leader(self, pid))
                kill(pid, SIGCONT);
            continue;
        }
        has_strays |= status != 0 || !is_leader(self, pid);
        list_each (leader, &self->leaders)
            if (*leader == pid)
                *leader = self->leaders.items[--self->leaders.count];
    }
    return has_strays;
}

static bool tidy(struct box_init *self)
{
    if (!reap(self))
        return true;
    for (int round = 0; round < MOST_KILL_ROUNDS; round++) {
        int strays = kill_strays(self);
        if (strays < 0)
            return false;
        usleep(KILL_PAUSE_US);
        if (!reap(self) && !strays)
            return true;
    }
    return false;
}

static void obey(struct box_init *self, const struct init_order *order,
                 const struct channel_fds *fds)
{
    if (order->type == ORDER_LEAD && fds->count == 1) {
        lead(self, fds->items[0]);
    } else if (order->type == ORDER_SIGNAL_ALL) {
        self->is_paused = order->signal == SIGSTOP;
        kill(-1, order->signal);
    }
}

int box_init_serve(const struct init_job *job, pid_t display, int channel)
{
    struct box_init self = {.job = job};
    struct signalfd_siginfo child;
    struct init_order order;
    struct channel_fds fds;
    sigset_t children;

    if (display)
        list_push(&self.leaders, display);
    sigemptyset(&children);
    sigaddset(&children, SIGCHLD);
    OWNED_FD child_events = signalfd(-1, &children, SFD_CLOEXEC | SFD_NONBLOCK);
    struct pollfd events[] = {{child_events, POLLIN, 0}, {channel, POLLIN, 0}};

    while (child_events >= 0) {
        int ready = poll(events, COUNT(events), self.is_paused ? RESTOP_MS : -1);
        if (ready < 0 && errno != EINTR)
            break;
        if (ready == 0)
            kill(-1, SIGSTOP);
        if (events[0].revents && read(child_events, &child, sizeof child) > 0 && !tidy(&self))
            return 0;
        if (events[1].revents) {
            int heard = channel_receive(channel, &order, sizeof order, &fds);
            if (heard <= 0)
                return heard;
            obey(&self, &order, &fds);
            channel_close_fds(&fds);
        }
    }
    return -1;
}
