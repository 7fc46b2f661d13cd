#include "net/dial/dial.h"

#include "net/dial/netns.h"
#include "util/arena.h"
#include "util/fd.h"

#include <errno.h>

enum {
    STAGGER_MS = 250,
    TIMEOUT_MS = 30000, /* after the last attempt has started */
};

static void advance(struct dial *dial);

void dial_cancel(struct dial *dial)
{
    loop_cancel(&dial->timer);
    while (dial->started)
        loop_close_watch(dial->loop, &dial->attempts[--dial->started].watch);
}

/* With no attempt, it has failed. */
static void finish(struct dial *dial, struct attempt *winner, int failure)
{
    int fd = -1;

    if (winner) {
        dial->reached = dial->addresses.items[winner - dial->attempts];
        loop_watch(dial->loop, &winner->watch, 0);
        fd = fd_take(&winner->watch.fd);
    }
    dial_cancel(dial);
    dial->done(dial, fd, failure);
}

static void note_failure(struct dial *dial, int failure)
{
    /* That one family has no route here says less than whatever the other met. */
    if (!dial->failure ||
        (failure != ENETUNREACH && failure != EAFNOSUPPORT && failure != EADDRNOTAVAIL))
        dial->failure = failure;
}

static void on_ready(struct watch *watch, uint32_t events)
{
    struct attempt *attempt = OWNER_OF(watch, struct attempt, watch);
    struct dial *dial = attempt->dial;
    int failure = events & EPOLLERR ? socket_option(watch->fd, SO_ERROR) : 0;

    /* A server that accepted and hung up at once may still have said something. */
    if (!failure || failure == ECONNRESET || failure == EPIPE) {
        finish(dial, attempt, 0);
        return;
    }
    loop_close_watch(dial->loop, watch);
    dial->running--;
    note_failure(dial, failure);
    advance(dial);
}

static void on_timer(struct timer *timer)
{
    struct dial *dial = OWNER_OF(timer, struct dial, timer);

    if (dial->started < dial->addresses.count)
        advance(dial);
    else
        finish(dial, NULL, ETIMEDOUT);
}

static void advance(struct dial *dial)
{
    while (dial->started < dial->addresses.count) {
        struct attempt *attempt = &dial->attempts[dial->started];
        int fd = netns_connect(NULL, &dial->addresses.items[dial->started++], dial->port);
        *attempt = (struct attempt){{.fd = fd, .ready = on_ready}, dial};
        /* A server on this machine has accepted by now. */
        struct pollfd state = {fd, POLLOUT, 0};
        if (fd >= 0 && poll(&state, 1, 0) > 0 && state.revents == POLLOUT) {
            finish(dial, attempt, 0);
            return;
        }
        if (fd >= 0 && loop_watch(dial->loop, &attempt->watch, EPOLLOUT) == 0) {
            dial->running++;
            loop_after(dial->loop, &dial->timer,
                       dial->started < dial->addresses.count ? STAGGER_MS : TIMEOUT_MS);
            return;
        }
        note_failure(dial, errno);
        fd_close(&attempt->watch.fd);
    }
    if (dial->running)
        loop_after(dial->loop, &dial->timer, TIMEOUT_MS);
    else
        finish(dial, NULL, dial->failure);
}

void dial_start(struct dial *dial)
{
    dial->timer.expired = on_timer;
    advance(dial);
}
