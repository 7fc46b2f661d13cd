#include "util/loop.h"

#include "util/arena.h"
#include "util/fd.h"

#include <errno.h>
#include <limits.h>

uint64_t clock_ms(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
}

int loop_open(struct loop *loop, struct error *error)
{
    *loop = (struct loop){.epoll = epoll_create1(EPOLL_CLOEXEC)};
    loop->timers.earlier = loop->timers.later = &loop->timers;
    return loop->epoll < 0 ? fail_errno(error, "cannot make an event loop") : 0;
}

static void drop_events(struct loop *loop, const struct watch *watch)
{
    for (int i = 0; i < loop->batch_size; i++)
        if (loop->batch[i].data.ptr == watch)
            loop->batch[i].data.ptr = NULL;
}

int loop_watch(struct loop *loop, struct watch *watch, uint32_t events)
{
    struct epoll_event event = {.events = events, .data.ptr = watch};
    int operation = !events ? EPOLL_CTL_DEL : watch->events ? EPOLL_CTL_MOD : EPOLL_CTL_ADD;

    if (events == watch->events)
        return 0;
    if (epoll_ctl(loop->epoll, operation, watch->fd, &event) < 0 && events)
        return -1;
    watch->events = events;
    if (!events)
        drop_events(loop, watch);
    return 0;
}

int loop_pass_watch(struct loop *loop, struct watch *from, struct watch *to)
{
    struct epoll_event event = {.events = from->events, .data.ptr = to};

    to->fd = fd_take(&from->fd);
    to->events = from->events;
    from->events = 0;
    drop_events(loop, from);
    return to->events ? epoll_ctl(loop->epoll, EPOLL_CTL_MOD, to->fd, &event) : 0;
}

void loop_close_watch(struct loop *loop, struct watch *watch)
{
    loop_watch(loop, watch, 0);
    fd_close(&watch->fd);
}

void loop_cancel(struct timer *timer)
{
    if (!timer->later)
        return;
    timer->earlier->later = timer->later;
    timer->later->earlier = timer->earlier;
    timer->earlier = timer->later = NULL;
}

void loop_after(struct loop *loop, struct timer *timer, uint64_t ms)
{
    loop_cancel(timer);
    timer->due_ms = clock_ms() + ms;

    /* From the back, since most timers share a length and so belong there. */
    struct timer *before = loop->timers.earlier;
    while (before != &loop->timers && before->due_ms > timer->due_ms)
        before = before->earlier;
    timer->earlier = before;
    timer->later = before->later;
    before->later->earlier = timer;
    before->later = timer;
}

/* Fires what is due. Returns how long epoll may sleep. */
static int run_timers(struct loop *loop)
{
    while (!loop->done && loop->timers.later != &loop->timers) {
        struct timer *first = loop->timers.later;
        uint64_t now = clock_ms();
        if (first->due_ms > now)
            return first->due_ms - now > INT_MAX ? INT_MAX : (int)(first->due_ms - now);
        loop_cancel(first);
        first->expired(first);
    }
    return -1;
}

int loop_run(struct loop *loop, struct error *error)
{
    for (int sleep_ms = run_timers(loop); !loop->done; sleep_ms = run_timers(loop)) {
        int count = epoll_wait(loop->epoll, loop->batch, COUNT(loop->batch), sleep_ms);
        if (count < 0 && errno != EINTR)
            return fail_errno(error, "cannot wait for events");
        loop->batch_size = count;
        for (int i = 0; i < count && !loop->done; i++) {
            struct watch *watch = loop->batch[i].data.ptr;
            if (watch)
                watch->ready(watch, loop->batch[i].events);
        }
        loop->batch_size = 0;
    }
    return 0;
}
