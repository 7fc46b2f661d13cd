/*
 * Init's part: it starts runsc, hands the command to the inmate, passes orders in and reports out.
 * All of runsc is in the step's namespaces and cgroup, so it is counted and killed as a step is.
 */
#include "backend/gvisor/gvisor.h"

#include "backend/gvisor/inmate.h"
#include "backend/gvisor/runsc.h"
#include "backend/gvisor/streams.h"
#include "executor/leader.h"
#include "util/fd.h"
#include "util/process_list.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    TASKS_FOR_ONE = 4, /* threads of gVisor's kernel, and the stubs that run the step's code */
    OWN_TASKS = 512,
};

static struct {
    const char *path;
    struct runsc_parts parts;
    pid_t runsc;
    int channel, log, sizes;
    struct streams streams;
    bool has_started, has_ended;
    int wait_status;
} gvisor = {.sizes = -1};

static int locate(const struct spec *spec, struct error *error)
{
    string_list writable = {0};

    list_each (mount, &spec->mounts)
        if (mount->kind == MOUNT_WRITE)
            list_push(&writable, mount->source);
    return (gvisor.path = runsc_find(&writable, error)) ? 0 : -1;
}

static uint64_t host_tasks(uint64_t step_tasks)
{
    return step_tasks ? step_tasks * TASKS_FOR_ONE + OWN_TASKS : 0;
}

static int gather(struct error *error)
{
    return runsc_gather(gvisor.path, &gvisor.parts, error);
}

static int erect(const struct command *command, struct error *error)
{
    uint64_t tasks = 0;
    int ends[2];

    list_each (limit, &command->limits)
        if (limit->resource == RLIMIT_NPROC)
            tasks = host_tasks(limit->value);
    if ((gvisor.log = memfd_create("runsc", MFD_CLOEXEC)) < 0 ||
        fcntl(gvisor.log, F_SETFL, O_APPEND) < 0 || channel_open(ends) < 0)
        return fail_errno(error, "cannot make a channel to gVisor");
    OWNED_FD theirs = ends[1];
    gvisor.channel = ends[0];
    gvisor.runsc = runsc_start(&gvisor.parts, command, tasks, theirs, gvisor.log, error);
    fd_close(&gvisor.parts.program);
    fd_close(&gvisor.parts.sbx);
    return gvisor.runsc < 0 ? -1 : 0;
}

/* The terminal inside does the editing and the echo. */
static int add_terminal(const struct leader *leader, struct channel_fds *sent)
{
    struct termios raw = leader->command->pty.modes;
    sigset_t events;
    int ends[2];

    cfmakeraw(&raw);
    sigemptyset(&events);
    sigaddset(&events, SIGCHLD);
    sigaddset(&events, SIGWINCH);
    if (tcsetattr(leader->terminal, TCSANOW, &raw) < 0 ||
        signalfd(leader->child_events, &events, 0) < 0 || pipe2(ends, O_CLOEXEC | O_NONBLOCK) < 0)
        return -1;
    gvisor.sizes = ends[1];
    sent->items[INMATE_SIZES] = ends[0];
    sent->count = INMATE_SIZES + 1;
    return sent->items[INMATE_TERMINAL] = fcntl(leader->terminal, F_DUPFD_CLOEXEC, 0);
}

static int send_warrant(struct leader *leader)
{
    const struct init_order go = {.type = ORDER_GO};
    struct error *error = &leader->report.error;
    struct warrant warrant = {.command = *leader->command, .umask = umask(0)};
    struct channel_fds sent = {{-1}, INMATE_WARRANT + 1};
    struct sigaction action;

    for (int signal = 1; signal < NSIG; signal++)
        if (sigaction(signal, NULL, &action) == 0 && action.sa_handler == SIG_IGN)
            sigaddset(&warrant.ignored, signal);
    if (leader->terminal >= 0 && add_terminal(leader, &sent) < 0)
        return fail_errno(error, "cannot hand the step's terminal to gVisor");
    if (streams_prepare(&gvisor.streams, &warrant, &sent, error) < 0)
        return -1;
    /* If runsc has died already, its log says more than a broken pipe does. */
    if ((sent.items[INMATE_WARRANT] = warrant_seal(&warrant)) < 0 ||
        (channel_send(gvisor.channel, &go, sizeof go, &sent) < 0 && errno != EPIPE))
        return fail_errno(error, "cannot hand the command to gVisor");
    channel_close_fds(&sent);
    list_each (fd, &leader->command->fds)
        close(*fd);
    return 0;
}

/* Returns whether there is more to come. */
static bool hear_inmate(struct leader *leader)
{
    struct init_report heard;
    int got = channel_receive(gvisor.channel, &heard, sizeof heard, NULL);

    if (got < 0)
        leader_give_up(leader, "hear from gVisor");
    if (got <= 0)
        return false;
    heard.error.text[sizeof heard.error.text - 1] = '\0';
    if (heard.type == REPORT_FAILED && !gvisor.has_started) {
        leader->report.error = heard.error;
        leader->report.stage = heard.stage == STAGE_EXEC ? STAGE_EXEC : STAGE_CONFINEMENT;
        return false;
    }
    if (heard.type == REPORT_STARTED || heard.type == REPORT_STOPPED) {
        gvisor.has_started = true;
        leader_notify(leader, heard.type);
        return true;
    }
    gvisor.has_ended = heard.type == REPORT_ENDED;
    gvisor.wait_status = heard.wait_status;
    if (heard.stage == STAGE_GAVE_UP) {
        leader->report.error = heard.error;
        leader->report.stage = STAGE_GAVE_UP;
    }
    return false;
}

/* Returns false at the order to kill, which is not left to anything inside. */
static bool pass_order(struct leader *leader)
{
    struct init_order order;

    if (!leader_take_order(leader, &order))
        return false;
    send(gvisor.channel, &order, sizeof order, MSG_DONTWAIT | MSG_NOSIGNAL);
    return true;
}

static void pass_size(const struct leader *leader)
{
    struct signalfd_siginfo info;
    struct winsize size;

    if (read(leader->child_events, &info, sizeof info) > 0 && info.ssi_signo == SIGWINCH &&
        ioctl(leader->terminal, TIOCGWINSZ, &size) == 0)
        fd_write_all(gvisor.sizes, &size, sizeof size);
}

/* Returns false if it was cut short from this side. */
static bool serve(struct leader *leader)
{
    struct pollfd events[] = {{gvisor.channel, POLLIN, 0},
                              {leader->channel, POLLIN, 0},
                              {leader->child_events, POLLIN, 0}};

    while (poll(events, COUNT(events), -1) >= 0 || errno == EINTR) {
        if (events[0].revents && !hear_inmate(leader))
            return true;
        if (events[1].revents && !pass_order(leader))
            return false;
        if (events[2].revents)
            pass_size(leader);
    }
    leader_give_up(leader, "wait for events");
    return false;
}

static int explain_failure(struct error *error)
{
    char said[400] = "";

    if (pread(gvisor.log, said, sizeof said - 1, 0) <= 0)
        return fail(error, "runsc ended before the command started (see sbx doctor)");
    for (char *end; (end = strchr(said, '\n'));)
        *end = end[1] ? ' ' : '\0';
    return fail(error, "runsc could not start gVisor: %s (see sbx doctor)", said);
}

/* Spares the copiers, which end by themselves once nothing holds their pipes. */
static void kill_runsc(void)
{
    OWNED_FD proc = open("/proc", O_PATH | O_CLOEXEC);
    PROCESS_LIST(processes);

    /* First, so that it starts nothing more. The rest die with their PID namespaces. */
    kill(gvisor.runsc, SIGKILL);
    waitid(P_PID, gvisor.runsc, &(siginfo_t){0}, WEXITED | WNOWAIT);
    fd_close(&gvisor.channel);
    if (process_list_read(proc, &processes) < 0)
        kill(-1, SIGKILL);
    for (size_t i = 0; i < processes.count; i++)
        if (processes.items[i].pid != getpid() &&
            !streams_own(&gvisor.streams, processes.items[i].pid))
            kill(processes.items[i].pid, SIGKILL);
}

static int run(struct leader *leader, struct channel_fds *fds)
{
    struct error *error = &leader->report.error;

    leader->command_pid = gvisor.runsc;
    if (leader_report_ready(leader, fds) < 0 || send_warrant(leader) < 0)
        return -1;
    bool was_left_alone = serve(leader);
    kill_runsc();
    streams_finish(&gvisor.streams);
    leader_end_all(leader);
    leader->report.wait_status = gvisor.has_ended ? gvisor.wait_status : SIGKILL;
    if (gvisor.has_started || !was_left_alone || leader->report.stage == STAGE_GAVE_UP)
        return 0;
    return error->text[0] ? -1 : explain_failure(error);
}

const struct wall gvisor_wall = {gvisor_admit, locate, host_tasks, gather, erect, run};
