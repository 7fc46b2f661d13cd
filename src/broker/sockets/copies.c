/*
 * The copies that the broker keeps. Nothing tells it that the step has closed a socket, so it looks
 * for each in /proc. A copy that it closes too soon only makes a later bind() or connect() fail.
 */
#include "backend/namespace/identity.h"
#include "broker/processes.h"
#include "broker/sockets/sockets.h"
#include "util/dir.h"
#include "util/fd.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <unistd.h>

enum {
    FIRST_SWEEP_COUNT = 128,
    MOST_COPIES = 8192,
    SWEEP_MS = 50,
    ABSENCE_MS = 200, /* a socket on its way to another process is in no table of descriptors */
    INTERRUPT_NS = 1000000,
};

/*
 * The step shares a copy's flags and options. It could clear O_NONBLOCK, or set SO_LINGER, and so
 * have the broker sleep in connect() or close() while limits go unwatched. A timer ends any sleep.
 */
struct interruption {
    timer_t timer;
    struct sigaction action;
    sigset_t mask;
};

static void do_nothing(int signal)
{
    (void)signal;
}

static int begin_interrupting(struct interruption *saved)
{
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGRTMAX};
    const struct itimerspec often = {{0, INTERRUPT_NS}, {0, INTERRUPT_NS}};
    sigset_t own;

    if (timer_create(CLOCK_MONOTONIC, &event, &saved->timer) < 0)
        return -1;
    sigemptyset(&own);
    sigaddset(&own, SIGRTMAX);
    sigaction(SIGRTMAX, &(struct sigaction){.sa_handler = do_nothing}, &saved->action);
    sigprocmask(SIG_UNBLOCK, &own, &saved->mask);
    timer_settime(saved->timer, 0, &often, NULL);
    return 0;
}

static void end_interrupting(const struct interruption *saved)
{
    timer_delete(saved->timer);
    sigprocmask(SIG_SETMASK, &saved->mask, NULL);
    sigaction(SIGRTMAX, &saved->action, NULL);
}

bool copy_blocks(const struct socket_copy *copy)
{
    return !(fcntl(copy->fd, F_GETFL) & O_NONBLOCK);
}

int copy_connect(const struct socket_copy *copy, const struct socket_name *name)
{
    const int flags = fcntl(copy->fd, F_GETFL);
    struct interruption saved;

    if (begin_interrupting(&saved) < 0)
        return ENOBUFS;
    if (!(flags & O_NONBLOCK))
        fcntl(copy->fd, F_SETFL, flags | O_NONBLOCK);
    const int problem = connect(copy->fd, &name->any, name->length) < 0 ? errno : 0;
    if (!(flags & O_NONBLOCK))
        fcntl(copy->fd, F_SETFL, flags);
    end_interrupting(&saved);
    if (problem == EINTR)
        return copy->family == AF_UNIX ? EAGAIN : EINPROGRESS;
    return problem;
}

int copy_why_stop_waiting(const struct socket_copy *copy, int timed_out)
{
    struct timeval limit = {0};

    getsockopt(copy->fd, SOL_SOCKET, SO_SNDTIMEO, &limit, &(socklen_t){sizeof limit});
    const uint64_t ms = (uint64_t)limit.tv_sec * 1000 + ((uint64_t)limit.tv_usec + 999) / 1000;
    if (thread_has_signal(copy->waiter.thread))
        return ms ? EINTR : CALL_INTERRUPTED;
    return ms && clock_ms() - copy->began_ms >= ms ? timed_out : 0;
}

void socket_close_shared(int *fd)
{
    struct interruption saved;
    const bool is_interrupted = begin_interrupting(&saved) == 0;

    if (!is_interrupted)
        setsockopt(*fd, SOL_SOCKET, SO_LINGER, &(struct linger){0}, sizeof(struct linger));
    fd_close(fd);
    if (is_interrupted)
        end_interrupting(&saved);
}

void copies_release(struct sockets *self, struct socket_copy *copy)
{
    socket_close_shared(&copy->fd);
    LIST_REMOVE(copy, link);
    self->count--;
    free(copy);
}

ino_t socket_inode(pid_t thread, int number)
{
    char text[32] = "";
    const size_t prefix = sizeof "socket:[" - 1;
    READING_STEP;

    /* Unlike stat(), this never waits for a file system. */
    if (number < 0 || readlink(thread_fd_path(thread, number).text, text, sizeof text - 1) < 0) {
        errno = EBADF;
        return 0;
    }
    errno = ENOTSOCK;
    return strncmp(text, "socket:[", prefix) == 0 ? strtoull(text + prefix, NULL, 10) : 0;
}

static struct socket_copy *find_held(struct sockets *self, pid_t thread, int number)
{
    const ino_t inode = socket_inode(thread, number);

    if (!inode)
        return NULL;
    queue_each (copy, &self->copies) {
        if (copy->inode != inode)
            continue;
        copy->holder = thread;
        copy->number = number;
        copy->is_seen = true;
        return copy;
    }
    errno = EISCONN;
    return NULL;
}

struct socket_copy *copies_find(struct sockets *self, const struct call *call)
{
    return find_held(self, call->thread, (int)call->arguments[0]);
}

static void search_processes(struct sockets *self)
{
    PROCESS_LIST(all);

    if (processes_list(self->listener, &all) < 0)
        return;
    list_each (listed, &all) {
        const pid_t process = listed->pid;
        if (!listed->is_marked)
            continue;
        READING_STEP;
        OWNED_DIR numbers = dir_open(thread_path(process, "fd").text);
        dir_each (number, numbers)
            find_held(self, process, (int)strtol(number->d_name, NULL, 10));
    }
}

/* Closes those that no process has had for so long. Returns whether a bound one is left. */
static bool sweep(struct sockets *self, bool only_bound, uint64_t absence_ms)
{
    const uint64_t now = clock_ms();
    bool is_any_missed = false, has_bound = false;

    queue_each (copy, &self->copies) {
        if (copy->is_file)
            continue;
        copy->is_seen = copy == self->in_use || copy->is_connecting ||
                        (only_bound && !copy->is_bound) ||
                        socket_inode(copy->holder, copy->number) == copy->inode;
        /* The search is slow, so it is made when a socket is first missed, and before it goes. */
        is_any_missed |=
            !copy->is_seen && (!copy->missed_ms || now - copy->missed_ms >= absence_ms);
    }
    if (is_any_missed)
        search_processes(self);
    queue_each (copy, &self->copies) {
        copy->missed_ms = copy->is_seen ? 0 : copy->missed_ms ?: now;
        if (!copy->is_seen && now - copy->missed_ms >= (copy->is_file ? ABSENCE_MS : absence_ms))
            copies_release(self, copy);
        else
            has_bound |= copy->is_bound;
    }
    return has_bound;
}

static void sweep_bound(struct timer *timer)
{
    struct sockets *self = OWNER_OF(timer, struct sockets, sweep);

    if (sweep(self, true, ABSENCE_MS))
        loop_after(self->listener->loop, timer, SWEEP_MS);
}

void copies_note_bound(struct sockets *self, struct socket_copy *copy)
{
    copy->is_bound = true;
    self->sweep.expired = sweep_bound;
    if (!self->sweep.later)
        loop_after(self->listener->loop, &self->sweep, SWEEP_MS);
}

void copies_free_names(struct sockets *self)
{
    sweep(self, true, 0);
}

bool copies_have_room(struct sockets *self)
{
    struct rlimit files;

    if (self->count < MAX(self->count_to_sweep, FIRST_SWEEP_COUNT))
        return true;
    /* The rest are for the files that the broker opens, and for watching the limits. */
    const size_t most =
        getrlimit(RLIMIT_NOFILE, &files) < 0 ? 0 : MIN(files.rlim_cur / 2, MOST_COPIES);
    sweep(self, false, 0);
    self->count_to_sweep = MIN(2 * self->count, most);
    return self->count < most;
}

struct socket_copy *copies_add(struct sockets *self, int fd)
{
    struct stat status;
    struct socket_copy *copy = fstat(fd, &status) < 0 ? NULL : malloc(sizeof *copy);

    if (!copy) {
        fd_close(&fd);
        return NULL;
    }
    *copy = (struct socket_copy){.fd = fd, .inode = status.st_ino};
    LIST_INSERT_HEAD(&self->copies, copy, link);
    self->count++;
    return copy;
}
