#include "util/front.h"

#include "util/arena.h"
#include "util/channel.h"
#include "util/fd.h"

#include <signal.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

struct order {
    int status; /* as waitpid() gives it: to stop, to exit, or to die by a signal */
    pid_t sender;
};

static struct {
    pid_t front, child;
    /* This side's ends. Nothing is written to the tether, whose closing kills the child. */
    int orders, signals, tether;
} self;

static void close_ends(void)
{
    fd_close(&self.orders);
    fd_close(&self.signals);
    fd_close(&self.tether);
}

pid_t front_fork(void)
{
    int signals[2], tether[2];

    if (pipe2(signals, O_CLOEXEC | O_NONBLOCK) < 0 || pipe2(tether, O_CLOEXEC) < 0)
        return -1;
    const pid_t front = getpid(), child = channel_fork(&self.orders);
    if (child < 0)
        return -1;
    const int own = child != 0;
    close(signals[!own]);
    close(tether[!own]);
    self.signals = signals[own];
    self.tether = tether[own];
    self.front = front;
    self.child = child ?: getpid();
    if (!child && (fcntl(self.tether, F_SETOWN, self.child) < 0 ||
                   fcntl(self.tether, F_SETSIG, SIGKILL) < 0 ||
                   fcntl(self.tether, F_SETFL, O_ASYNC) < 0 || getppid() != front))
        _exit(EXIT_ERROR);
    return child;
}

static void pass_signals(int signals)
{
    struct signalfd_siginfo info;

    while (read(signals, &info, sizeof info) == sizeof info)
        if ((pid_t)info.ssi_pid != self.front)
            fd_write_all(self.signals, &info, sizeof info);
}

static void stop_by(int signal)
{
    sigset_t one;

    sigemptyset(&one);
    sigaddset(&one, signal);
    raise(signal);
    sigprocmask(SIG_UNBLOCK, &one, NULL);
    sigprocmask(SIG_BLOCK, &one, NULL);
}

int front_serve(int signals)
{
    struct pollfd waits[] = {{signals, POLLIN, 0}, {self.orders, POLLIN, 0}};
    struct order order;

    for (;;) {
        if (poll(waits, COUNT(waits), -1) > 0 && waits[0].revents)
            pass_signals(signals);
        if (!waits[1].revents)
            continue;
        if (channel_receive(self.orders, &order, sizeof order, NULL) <= 0)
            order = (struct order){W_EXITCODE(0, SIGKILL), 0};
        if (!WIFSTOPPED(order.status))
            break;
        stop_by(WSTOPSIG(order.status));
        channel_send(self.orders, "", 1, NULL);
    }
    waitpid(self.child, NULL, order.sender == self.child ? 0 : WNOHANG);
    close_ends();
    self.child = 0;
    return order.status;
}

bool front_exists(void)
{
    return self.child && self.child == getpid();
}

int front_take_signals(void)
{
    return fd_take(&self.signals);
}

pid_t front_pid(void)
{
    return front_exists() ? self.front : getpid();
}

static int send_order(int status)
{
    return channel_send(self.orders, &(struct order){status, self.child}, sizeof(struct order),
                        NULL);
}

void front_stop(int signal)
{
    if (send_order(W_STOPCODE(signal)) == 0)
        channel_receive(self.orders, &(char){0}, 1, NULL);
}

void front_end(int status)
{
    send_order(status);
    _exit(0);
}

pid_t front_hand_over(void)
{
    const pid_t child = fork();

    if (child == 0) {
        /* Before it can end the front, which would kill the old owner. */
        self.child = getpid();
        fcntl(self.tether, F_SETOWN, self.child);
    }
    if (child > 0) {
        close_ends();
        self.child = 0;
    }
    return child;
}
