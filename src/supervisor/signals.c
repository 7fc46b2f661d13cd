#include "supervisor/signals.h"

#include "supervisor/limits/usage.h"
#include "util/cleanup.h"
#include "util/fd.h"
#include "util/front.h"
#include "util/loop.h"
#include "util/say.h"

#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    WATCH_MS = 250,
    STOPPING_CPU_MS = 100, /* that a step may use on its way to a stop */
};

int signals_take(struct exec_options *options, struct error *error)
{
    sigset_t all;

    /* A real fault still kills: the kernel unblocks the signal for it. */
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, &options->signal_mask);
    /* Were it ignored, the kernel would reap children before their status is read. */
    options->ignores_children = signal(SIGCHLD, SIG_DFL) == SIG_IGN;
    sigdelset(&all, SIGCHLD);

    int fd = signalfd(-1, &all, SFD_CLOEXEC | SFD_NONBLOCK);
    return fd < 0 ? fail_errno(error, "cannot watch for signals") : fd;
}

static void deliver(int number)
{
    sigset_t one;

    sigemptyset(&one);
    sigaddset(&one, number);
    raise(number);
    sigprocmask(SIG_UNBLOCK, &one, NULL);
    sigprocmask(SIG_BLOCK, &one, NULL);
}

struct watchdog {
    pid_t sleeper;
    uint64_t due_ms, allowed_cpu_ms;
    const struct step_view *step;
};

/* A stopped step can have set a timer to continue itself, and must not then run unwatched. */
static int wake_if_needed(void *context)
{
    const struct watchdog *watchdog = context;
    const uint64_t now = clock_ms(), left_ms = watchdog->due_ms > now ? watchdog->due_ms - now : 0;

    if (!left_ms || usage_cpu_ms(watchdog->step) > watchdog->allowed_cpu_ms)
        kill(watchdog->sleeper, SIGCONT);
    return left_ms && left_ms < WATCH_MS ? (int)left_ms : WATCH_MS;
}

/* Makes the closing of a pipe's other end continue this process. */
static int wake_at_close(int fd)
{
    if (fcntl(fd, F_SETOWN, front_pid()) < 0 || fcntl(fd, F_SETSIG, SIGCONT) < 0)
        return -1;
    return fcntl(fd, F_SETFL, O_ASYNC);
}

void signals_stop_self(int number, uint64_t due_ms, const struct step_view *step)
{
    struct watchdog watchdog = {front_pid(), due_ms, usage_cpu_ms(step) + STOPPING_CPU_MS, step};
    int ends[2];

    if (pipe2(ends, O_CLOEXEC) < 0)
        return;
    OWNED_FD alarm = ends[0];
    const struct cleanup_entry entry = {
        .tick = wake_if_needed, .context = &watchdog, .fds = {ends[1], step->proc}};
    /* The helper alone keeps the other end, so sbx also wakes if the helper is killed. */
    bool is_watched = wake_at_close(alarm) == 0 && cleanup_set(CLEANUP_WATCHDOG, &entry) == 0;
    if (is_watched)
        close(fd_take(&ends[1]));
    if (is_watched && !fd_is_ready(alarm, 0, 0))
        (front_exists() ? front_stop : deliver)(number);
    fcntl(alarm, F_SETFL, 0);
    fd_close(&ends[1]);
    if (fd_is_ready(alarm, 0, 0) && is_watched)
        say("the process that enforces limits while sbx is stopped was killed, so the step goes "
            "on");
    cleanup_withdraw(CLEANUP_WATCHDOG);
}

void signals_die_by(int number)
{
    if (front_exists())
        front_end(W_EXITCODE(0, number));
    prctl(PR_SET_DUMPABLE, 0, 0, 0, 0);
    signal(number, SIG_DFL);
    deliver(number);
}
