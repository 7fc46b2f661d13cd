#include "net/proxy/relay.h"

#include "net/proxy/budget.h"
#include "net/proxy/pipes.h"
#include "net/proxy/stream.h"
#include "net/proxy/tally.h"
#include "util/arena.h"
#include "util/fd.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/queue.h>
#include <sys/socket.h>

enum {
    COPY_SIZE = 65536,
    SETTLE_STEP_MS = 10,
    SETTLE_STEPS = 3000,
};

/* One socket, and the state of the bytes that come from it. */
struct side {
    struct watch watch;
    struct tunnel *tunnel;
    struct side *peer;
    struct pipe *pipe; /* holds `held` bytes that the peer has not taken yet */
    size_t held;
    bool blocked; /* waits for the peer to have room */
    bool ended;   /* nothing more will come */
    bool deaf;    /* takes nothing more, so what is meant for it is dropped */
    bool reset;
};

struct tunnel {
    LIST_ENTRY(tunnel) link;
    struct loop *loop;
    struct side client, server;
    struct timer settling;
    unsigned settle_steps;
};

static LIST_HEAD(, tunnel) tunnels;
static bool draining;
static char scratch[COPY_SIZE];

static void return_pipe(struct side *side)
{
    if (side->pipe)
        pipe_return(side->pipe, side->held == 0);
    side->pipe = NULL;
    side->held = 0;
}

static void close_side(struct side *side)
{
    if (side->peer->reset)
        socket_abort_on_close(side->watch.fd);
    return_pipe(side);
    tally_end(side->watch.fd);
    loop_close_watch(side->tunnel->loop, &side->watch);
}

static void close_tunnel(struct tunnel *tunnel)
{
    close_side(&tunnel->client);
    close_side(&tunnel->server);
    loop_cancel(&tunnel->settling);
    LIST_REMOVE(tunnel, link);
    if (draining && LIST_EMPTY(&tunnels))
        tunnel->loop->done = true;
    free(tunnel);
}

static void stop_writing_to(struct side *side)
{
    side->deaf = true;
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
    return side == &side->tunnel->client ? UPLOAD : DOWNLOAD;
}

static void empty_pipe(struct side *from)
{
    ssize_t sent =
        splice(from->pipe->out, NULL, from->peer->watch.fd, NULL, from->held, SPLICE_F_NONBLOCK);
    size_t gone = did_write(from, sent, from->held);

    from->held -= gone;
    if (!from->held)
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
    if (from->peer->deaf) {
        did_read(from, recv(from->watch.fd, scratch, sizeof scratch, MSG_TRUNC));
        return;
    }
    if (from->held) {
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
        from->held = got;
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
    return !side->deaf && socket_has_unsent(side->watch.fd);
}

/* Closing a socket with a reset, or with bytes unread, drops what it has not sent. So wait. */
static void settle(struct timer *timer)
{
    struct tunnel *tunnel = OWNER_OF(timer, struct tunnel, settling);

    if ((has_unsent(&tunnel->client) || has_unsent(&tunnel->server)) &&
        tunnel->settle_steps++ < SETTLE_STEPS)
        loop_after(tunnel->loop, timer, SETTLE_STEP_MS);
    else
        close_tunnel(tunnel);
}

static int watch_side(struct side *side)
{
    return loop_watch(side->tunnel->loop, &side->watch,
                      (side->ended || side->blocked ? 0 : EPOLLIN) |
                          (side->peer->blocked ? EPOLLOUT : 0));
}

/* May free the tunnel. */
static void update(struct tunnel *tunnel)
{
    struct side *client = &tunnel->client, *server = &tunnel->server;

    if (client->ended && server->ended && !client->reset && !server->reset) {
        close_tunnel(tunnel);
    } else if (watch_side(client) < 0 || watch_side(server) < 0) {
        client->reset = server->reset = true;
        close_tunnel(tunnel);
    } else if (!tunnel->settle_steps &&
               ((client->ended && client->deaf) || (server->ended && server->deaf))) {
        settle(&tunnel->settling);
    }
}

static void on_ready(struct watch *watch, uint32_t events)
{
    struct side *side = OWNER_OF(watch, struct side, watch);

    if (side->peer->blocked && events & (EPOLLOUT | EPOLLERR | EPOLLHUP))
        carry(side->peer);
    if (!side->ended && !side->blocked && events & (EPOLLIN | EPOLLERR | EPOLLHUP))
        carry(side);
    update(side->tunnel);
}

static struct side new_side(struct tunnel *tunnel, int fd, struct side *peer)
{
    return (struct side){.watch = {.fd = fd, .ready = on_ready}, .tunnel = tunnel, .peer = peer};
}

static struct tunnel *new_tunnel(struct loop *loop, int client, int server)
{
    struct tunnel *tunnel = malloc(sizeof *tunnel);

    if (!tunnel) {
        stream_reset(client);
        stream_reset(server);
        return NULL;
    }
    *tunnel = (struct tunnel){
        .loop = loop,
        .client = new_side(tunnel, client, &tunnel->server),
        .server = new_side(tunnel, server, &tunnel->client),
        .settling.expired = settle,
    };
    LIST_INSERT_HEAD(&tunnels, tunnel, link);
    return tunnel;
}

void relay_start(struct loop *loop, int client, int server)
{
    struct tunnel *tunnel = new_tunnel(loop, client, server);

    if (!tunnel)
        return;
    socket_nodelay(client);
    socket_nodelay(server);
    update(tunnel);
}

void relay_adopt(struct loop *loop, struct watch *client, struct watch *server)
{
    struct tunnel *tunnel = new_tunnel(loop, client->fd, server->fd);

    if (!tunnel) {
        loop_watch(loop, client, 0);
        loop_watch(loop, server, 0);
        return;
    }
    /* The client's first bytes go ahead, so that the server works while the rest is set up. */
    carry(&tunnel->client);
    socket_nodelay(client->fd);
    socket_nodelay(server->fd);
    int passed = loop_pass_watch(loop, client, &tunnel->client.watch);
    if (loop_pass_watch(loop, server, &tunnel->server.watch) < 0 || passed < 0) {
        tunnel->client.reset = tunnel->server.reset = true;
        close_tunnel(tunnel);
        return;
    }
    update(tunnel);
}

void relay_drain(struct loop *loop)
{
    draining = true;
    loop->done |= LIST_EMPTY(&tunnels);
    for (struct tunnel *tunnel = LIST_FIRST(&tunnels), *next; tunnel; tunnel = next) {
        next = LIST_NEXT(tunnel, link);
        stop_writing_to(&tunnel->client);
        update(tunnel);
    }
}
