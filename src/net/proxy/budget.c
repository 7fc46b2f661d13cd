/* Counts bytes against `upload` and `download`, and spaces requests out under `rate`. */
#include "net/proxy/proxy.h"
#include "util/channel.h"

#include <errno.h>

enum {
    NS_PER_MS = 1000000,
    MS_PER_HOUR = 3600000,
    MOST_WAITING = 256,
};

static int supervisor = -1;
static struct budget_terms terms;
static uint64_t passed[DIRECTIONS];
static bool is_overrun;

static TAILQ_HEAD(, turn) queue = TAILQ_HEAD_INITIALIZER(queue);
static size_t waiting;
static uint64_t next_turn_ns;

static void serve_queue(struct timer *timer);
static struct timer next_turn = {.expired = serve_queue};

int budget_open(int channel)
{
    uint64_t old_rate = terms.requests_an_hour;

    fd_close(&supervisor);
    supervisor = channel;
    if (channel_receive(channel, &terms, sizeof terms, NULL) <= 0)
        return -1;
    is_overrun = false;
    for (enum direction direction = 0; direction < DIRECTIONS; direction++)
        if (terms.restarts[direction])
            passed[direction] = 0;
    if (terms.requests_an_hour != old_rate) {
        next_turn_ns = 0;
        loop_after(&proxy_loop, &next_turn, 0);
    }
    return 0;
}

size_t budget_room(enum direction direction, size_t wanted)
{
    uint64_t left = terms.bytes[direction] - passed[direction];

    return terms.bytes[direction] && left < wanted ? left : wanted;
}

void budget_charge(enum direction direction, int from, int to, size_t bytes)
{
    passed[direction] += bytes;
    connection_count(direction == UPLOAD ? to : from, direction, bytes);
}

void budget_overrun(enum direction direction)
{
    if (!is_overrun)
        channel_send(supervisor, &direction, sizeof direction, NULL);
    is_overrun = true;
}

ssize_t budget_send(enum direction direction, int from, int to, const void *bytes, size_t length)
{
    size_t room = budget_room(direction, length);

    if (length && !room) {
        budget_overrun(direction);
        errno = EDQUOT;
        return -1;
    }
    ssize_t sent = send(to, bytes, room, MSG_NOSIGNAL);
    if (sent > 0)
        budget_charge(direction, from, to, sent);
    /* The caller may give up at a short count, and never come back to be refused. */
    if (sent == (ssize_t)room && room < length)
        budget_overrun(direction);
    return sent;
}

/* Turns are evenly spaced, and none is saved up. Several may fall within the clock's one tick. */
static bool claim_turn(void)
{
    uint64_t now_ns = clock_ms() * NS_PER_MS;

    if (!terms.requests_an_hour)
        return true;
    if (next_turn_ns >= now_ns + NS_PER_MS)
        return false;
    if (next_turn_ns < now_ns)
        next_turn_ns = now_ns;
    next_turn_ns += (uint64_t)MS_PER_HOUR * NS_PER_MS / terms.requests_an_hour;
    return true;
}

static void await_turn(struct timer *timer)
{
    uint64_t due_ms = next_turn_ns / NS_PER_MS, now_ms = clock_ms();

    loop_after(&proxy_loop, timer, due_ms > now_ms ? due_ms - now_ms : 0);
}

static void serve_queue(struct timer *timer)
{
    while (waiting && claim_turn()) {
        struct turn *turn = TAILQ_FIRST(&queue);
        TAILQ_REMOVE(&queue, turn, link);
        waiting--;
        turn->came(turn);
    }
    if (waiting)
        await_turn(timer);
}

bool budget_take_turn(struct turn *turn)
{
    if (!terms.requests_an_hour || (!waiting && claim_turn()))
        return true;
    TAILQ_INSERT_TAIL(&queue, turn, link);
    waiting++;
    await_turn(&next_turn);
    return false;
}

bool budget_is_backed_up(void)
{
    return waiting >= MOST_WAITING;
}
