/*
 * An event loop over epoll(7). Watches and timers are embedded in the structures that own them,
 * which a handler reaches with OWNER_OF(). A handler may cancel and free any watch or timer, even
 * one whose event is still pending.
 */
#pragma once

#include "util/error.h"

#include <stdint.h>
#include <sys/epoll.h>
#include <time.h>

struct watch {
    int fd;
    void (*ready)(struct watch *watch, uint32_t events);
    uint32_t events; /* what epoll now waits for; 0 when not in the loop */
};

struct timer {
    void (*expired)(struct timer *timer);
    uint64_t due_ms;
    struct timer *earlier, *later; /* NULL when not set */
};

struct loop {
    int epoll;
    bool done; /* a handler sets it to end loop_run() */
    struct timer timers;
    struct epoll_event batch[128];
    int batch_size;
};

uint64_t clock_ms(void); /* monotonic */

static inline bool time_is_before(struct timespec a, struct timespec b)
{
    return a.tv_sec < b.tv_sec || (a.tv_sec == b.tv_sec && a.tv_nsec < b.tv_nsec);
}

int loop_open(struct loop *loop, struct error *error);
int loop_run(struct loop *loop, struct error *error);

/* Sets what a watch waits for; 0 takes it out of the loop. Returns -1 and errno. */
int loop_watch(struct loop *loop, struct watch *watch, uint32_t events);
/* Gives `to` the descriptor of `from`, and its place in the loop. Returns -1 and errno. */
int loop_pass_watch(struct loop *loop, struct watch *from, struct watch *to);
/* Takes a watch out and closes its descriptor, if it has one. */
void loop_close_watch(struct loop *loop, struct watch *watch);

/* Sets a timer, or moves one that is set. It fires once. */
void loop_after(struct loop *loop, struct timer *timer, uint64_t ms);
void loop_cancel(struct timer *timer);

/* Whether so few events are pending that a handler may read once, and not until EAGAIN. */
static inline bool loop_is_quiet(const struct loop *loop)
{
    return loop->batch_size <= 3;
}
