#include "supervisor/signals.h"

#include "supervisor/limits/meter.h"
#include "util/fd.h"
#include "util/loop.h"
#include "util/say.h"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    WATCH_MS = 250,
    STOPPING_CPU_MS = 100, /* that a step may use on its way to a stop */
};

int signals_take(struct command *command, struct error *error)
{
    sigset_t all;

    /* A real fault still kills: the kernel unblocks the signal for it. */
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, &command->signal_mask);
    /* Were it ignored, the kernel would reap children before their status is read. */
    command->ignores_children = signal(SIGCHLD, SIG_DFL) == SIG_IGN;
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

/* A stopped process can have set a timer to continue it, and must not then run unwatched. */
__attribute__((noreturn)) static void watchman_main(pid_t sleeper, uint64_t due_ms,
                                                    const struct step_view *step)
{
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != sleeper)
        _exit(0);
    prctl(PR_SET_NAME, "sbx-watchman", 0, 0, 0);
    uint64_t allowed_ms = meter_cpu_ms(step) + STOPPING_CPU_MS;
    for (uint64_t now = clock_ms();; now = clock_ms()) {
        poll(NULL, 0, due_ms > now && due_ms - now < WATCH_MS ? (int)(due_ms - now) : WATCH_MS);
        if (clock_ms() >= due_ms || meter_cpu_ms(step) > allowed_ms)
            kill(sleeper, SIGCONT);
    }
}

void signals_stop_self(int number, uint64_t due_ms, const struct step_view *step)
{
    pid_t self = getpid();
    int ends[2];

    if (pipe2(ends, O_CLOEXEC) < 0)
        return;
    OWNED_FD alarm = ends[0];
    pid_t watchman = fork();
    if (watchman == 0)
        watchman_main(self, due_ms, step);
    close(ends[1]);
    if (watchman < 0)
        return;
    /* Should the watchman be killed, the closing of its end of the pipe wakes sbx. */
    if (fcntl(alarm, F_SETOWN, self) == 0 && fcntl(alarm, F_SETSIG, SIGCONT) == 0 &&
        fcntl(alarm, F_SETFL, O_ASYNC) == 0)
        deliver(number);
    if (poll(&(struct pollfd){.fd = alarm}, 1, 0) > 0)
        say("the watchman of the limits was killed, so the step goes on");
    fcntl(alarm, F_SETFL, 0);
    kill(watchman, SIGKILL);
    waitpid(watchman, NULL, 0);
}

void signals_die_by(int number)
{
    prctl(PR_SET_DUMPABLE, 0, 0, 0, 0);
    signal(number, SIG_DFL);
    deliver(number);
}
