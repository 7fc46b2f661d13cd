/*
 * Carries bytes both ways between two sockets by splice(), with half-close and back-pressure. A
 * relay owns no buffer: it borrows a pipe only while bytes wait in it. When all pipes are taken, it
 * peeks at its input and consumes only what the other side accepted.
 */
#include "net/proxy/proxy.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    PIPE_SIZE = 1 << 20,
    SMALLEST_USEFUL = 65536,
    COPY_SIZE = 65536,
    FLUSH_POLL_MS = 10,
    FLUSH_POLLS = 3000,
};

struct pipe {
    int out, in;
    bool is_open, is_lent;
};

/* One socket, and the state of the bytes that come from it. */
struct side {
    struct watch watch;
    struct relay *relay;
    struct side *peer;
    struct pipe *pipe; /* holds `in_pipe` bytes that the peer has not taken yet */
    size_t in_pipe;
    bool blocked;    /* waits for the peer to have room */
    bool ended;      /* nothing more will come */
    bool unwritable; /* takes nothing more, so what is meant for it is dropped */
    bool reset;
};

struct relay {
    LIST_ENTRY(relay) link;
    struct side client, server;
    struct timer flush_timer;
    unsigned flush_polls;
};

static LIST_HEAD(, relay) relays;
static bool draining;
static char scratch[COPY_SIZE];
/* Few, since they count against a quota of the user's, past which all programs get tiny pipes. */
static struct pipe pipes[4];
static bool over_quota;

static void close_pipe(struct pipe *pipe)
{
    fd_close(&pipe->out);
    fd_close(&pipe->in);
    pipe->is_open = false;
}

static bool open_pipe(struct pipe *pipe)
{
    int ends[2];

    if (over_quota || pipe2(ends, O_NONBLOCK | O_CLOEXEC) < 0)
        return false;
    *pipe = (struct pipe){.out = ends[0], .in = ends[1], .is_open = true};
    if (fcntl(pipe->in, F_SETPIPE_SZ, PIPE_SIZE) < 0 &&
        fcntl(pipe->in, F_GETPIPE_SZ) < SMALLEST_USEFUL) {
        over_quota = true;
        close_pipe(pipe);
    }
    return pipe->is_open;
}

/* An empty pipe, or NULL if none is to be had. */
static struct pipe *pipe_borrow(void)
{
    array_each (pipe, pipes, COUNT(pipes)) {
        if (pipe->is_lent)
            continue;
        pipe->is_lent = pipe->is_open || open_pipe(pipe);
        return pipe->is_lent ? pipe : NULL;
    }
    return NULL;
}

static void return_pipe(struct side *side)
{
    if (side->pipe)
        side->pipe->is_lent = false;
    if (side->pipe && side->in_pipe)
        close_pipe(side->pipe);
    side->pipe = NULL;
    side->in_pipe = 0;
}

static void close_side(struct side *side)
{
    if (side->peer->reset)
        socket_abort_on_close(side->watch.fd);
    return_pipe(side);
    connection_drop(&side->watch);
}

static void close_relay(struct relay *relay)
{
    close_side(&relay->client);
    close_side(&relay->server);
    loop_cancel(&relay->flush_timer);
    LIST_REMOVE(relay, link);
    if (draining && LIST_EMPTY(&relays))
        proxy_loop.done = true;
    free(relay);
}

static void stop_writing_to(struct side *side)
{
    side->unwritable = true;
    side->peer->blocked = false;
    return_pipe(side->peer);
}

static void note_reset(struct side *side)
{
    /* After a clean end, a reset only says that the socket was closed. */
    side->reset |= !side->ended && errno != EPIPE;
    stop_writing_to(side);
}

/* Takes what a read returned. True if that was bytes. */
static bool did_read(struct side *from, ssize_t got)
{
    if (got > 0 || (got < 0 && errno == EAGAIN))
        return got > 0;
    if (got < 0)
        note_reset(from);
    from->ended = true;
    /* Once both have ended cleanly, the close that follows says it. */
    if (!from->reset && (!from->peer->ended || from->peer->reset))
        shutdown(from->peer->watch.fd, SHUT_WR);
    return false;
}

/* Takes what a write of `length` bytes to the peer returned. Gives the count that went. */
static size_t did_write(struct side *from, ssize_t sent, size_t length)
{
    from->blocked = sent != (ssize_t)length;
    if (sent < 0 && errno != EAGAIN)
        note_reset(from->peer);
    return sent < 0 ? 0 : sent;
}

static enum direction direction_from(const struct side *side)
{
    return side == &side->relay->client ? UPLOAD : DOWNLOAD;
}

static void empty_pipe(struct side *from)
{
    ssize_t sent =
        splice(from->pipe->out, NULL, from->peer->watch.fd, NULL, from->in_pipe, SPLICE_F_NONBLOCK);
    size_t gone = did_write(from, sent, from->in_pipe);

    from->in_pipe -= gone;
    if (!from->in_pipe)
        return_pipe(from);
}

/* Without a pipe. Only what the peer took leaves the socket, so nothing has to be kept. */
static void copy(struct side *from)
{
    ssize_t got = recv(from->watch.fd, scratch, sizeof scratch, MSG_PEEK);

    from->blocked = false;
    if (!did_read(from, got))
        return;

    size_t room = budget_room(direction_from(from), got);
    if (!room) {
        /* What had room still arrives, and then a reset. */
        budget_overrun(direction_from(from));
        from->ended = from->reset = true;
        stop_writing_to(from);
        return;
    }
    size_t gone = did_write(from, send(from->peer->watch.fd, scratch, room, MSG_NOSIGNAL), room);
    budget_charge(direction_from(from), from->watch.fd, from->peer->watch.fd, gone);
    if (gone)
        recv(from->watch.fd, scratch, gone, MSG_TRUNC);
}

static void carry(struct side *from)
{
    if (from->peer->unwritable) {
        did_read(from, recv(from->watch.fd, scratch, sizeof scratch, MSG_TRUNC));
        return;
    }
    if (from->in_pipe) {
        empty_pipe(from);
        return;
    }
    size_t room = budget_room(direction_from(from), PIPE_SIZE);
    from->pipe = room ? pipe_borrow() : NULL;
    if (!from->pipe) {
        copy(from);
        return;
    }

    ssize_t got = splice(from->watch.fd, NULL, from->pipe->in, NULL, room, SPLICE_F_NONBLOCK);
    if (got > 0) {
        budget_charge(direction_from(from), from->watch.fd, from->peer->watch.fd, got);
        from->in_pipe = got;
        empty_pipe(from);
        return;
    }
    /* splice() stops at urgent data as it does at the end. Only recv() gets past it. */
    bool is_error = got < 0 && errno != EAGAIN;
    if (is_error)
        did_read(from, got);
    return_pipe(from);
    if (!is_error)
        copy(from);
}

static bool has_unsent(const struct side *side)
{
    return !side->unwritable && socket_has_unsent(side->watch.fd);
}

/* Closing a socket with a reset, or with bytes unread, drops what it has not sent. So wait. */
static void close_once_sent(struct timer *timer)
{
    struct relay *relay = OWNER_OF(timer, struct relay, flush_timer);

    if ((has_unsent(&relay->client) || has_unsent(&relay->server)) &&
        relay->flush_polls++ < FLUSH_POLLS)
        loop_after(&proxy_loop, timer, FLUSH_POLL_MS);
    else
        close_relay(relay);
}

static int watch_side(struct side *side)
{
    return loop_watch(&proxy_loop, &side->watch,
                      (side->ended || side->blocked ? 0 : EPOLLIN) |
                          (side->peer->blocked ? EPOLLOUT : 0));
}

/* May free the relay. */
static void update(struct relay *relay)
{
    struct side *client = &relay->client, *server = &relay->server;

    if (client->ended && server->ended && !client->reset && !server->reset) {
        close_relay(relay);
    } else if (watch_side(client) < 0 || watch_side(server) < 0) {
        client->reset = server->reset = true;
        close_relay(relay);
    } else if (!relay->flush_polls &&
               ((client->ended && client->unwritable) || (server->ended && server->unwritable))) {
        close_once_sent(&relay->flush_timer);
    }
}

static void on_ready(struct watch *watch, uint32_t events)
{
    struct side *side = OWNER_OF(watch, struct side, watch);

    if (side->peer->blocked && events & (EPOLLOUT | EPOLLERR | EPOLLHUP))
        carry(side->peer);
    if (!side->ended && !side->blocked && events & (EPOLLIN | EPOLLERR | EPOLLHUP))
        carry(side);
    update(side->relay);
}

void relay_start(struct watch *client, struct watch *server)
{
    struct relay *relay = malloc(sizeof *relay);

    if (!relay) {
        connection_reset(client);
        connection_reset(server);
        return;
    }
    *relay = (struct relay){
        .client = {{client->fd, on_ready, 0}, relay, .peer = &relay->server},
        .server = {{server->fd, on_ready, 0}, relay, .peer = &relay->client},
        .flush_timer.expired = close_once_sent,
    };
    LIST_INSERT_HEAD(&relays, relay, link);
    /* The client's first bytes go ahead, so that the server works while the rest is set up. */
    carry(&relay->client);
    socket_nodelay(client->fd);
    socket_nodelay(server->fd);
    int passed = loop_pass_watch(&proxy_loop, client, &relay->client.watch);
    if (loop_pass_watch(&proxy_loop, server, &relay->server.watch) < 0 || passed < 0) {
        relay->client.reset = relay->server.reset = true;
        close_relay(relay);
        return;
    }
    update(relay);
}

void relay_drain(void)
{
    draining = true;
    proxy_loop.done |= LIST_EMPTY(&relays);
    queue_each (relay, &relays) {
        stop_writing_to(&relay->client);
        update(relay);
    }
}
