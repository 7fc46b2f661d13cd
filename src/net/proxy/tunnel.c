/*
 * A connection to an allowed target stays here until the client's first bytes show what they are.
 * One server can host many names, so the client must not ask it for another: a TLS hello must name
 * the target, and HTTP goes to http.c, which checks each request. All else goes to the relay.
 */
#include "net/parse/hello.h"
#include "net/parse/http.h"
#include "net/proxy/proxy.h"

#include <errno.h>
#include <stdlib.h>

enum {
    HELLO_MS = 10000,
    /* A server that says this much before any request is neither a TLS nor an HTTP server. */
    GREETING_MAX = 16384,
};

struct tunnel {
    LIST_ENTRY(tunnel) link;
    struct watch client, server;
    struct timer timer;
    struct asker asker;
    /*
     * An unfinished first line, which the server has too: no HTTP server acts on one, and another
     * protocol's client may be waiting for the reply to it.
     */
    struct buffer line;
    int hello_size; /* of the part of a hello that waits in the client's socket */
    size_t greeting_left;
    bool is_asking;
    struct target target;
};

static LIST_HEAD(, tunnel) tunnels;
static char scratch[HELLO_MAX];

static void stop_watching(struct tunnel *tunnel)
{
    loop_watch(&proxy_loop, &tunnel->client, 0);
    loop_watch(&proxy_loop, &tunnel->server, 0);
    loop_cancel(&tunnel->timer);
}

static void release(struct tunnel *tunnel)
{
    loop_cancel(&tunnel->timer);
    LIST_REMOVE(tunnel, link);
    buffer_free(&tunnel->line);
    free(tunnel);
}

static void reset(struct tunnel *tunnel)
{
    connection_reset(&tunnel->client);
    connection_reset(&tunnel->server);
    release(tunnel);
}

static void wake_at(struct tunnel *tunnel, int bytes)
{
    setsockopt(tunnel->client.fd, SOL_SOCKET, SO_RCVLOWAT, &bytes, sizeof bytes);
}

static void pass(struct tunnel *tunnel)
{
    if (tunnel->hello_size)
        wake_at(tunnel, 1);
    relay_start(&tunnel->client, &tunnel->server);
    release(tunnel);
}

static void on_verdict(struct asker *asker, const struct answer *answer, int server)
{
    struct tunnel *tunnel = OWNER_OF(asker, struct tunnel, asker);

    (void)server;
    if (answer->type == ANSWER_ALLOWED)
        pass(tunnel);
    else
        reset(tunnel);
}

static void ask_about(struct tunnel *tunnel, const struct target *named)
{
    stop_watching(tunnel);
    tunnel->is_asking = true;
    if (ask_about_name(&tunnel->asker, QUESTION_TLS_NAME, tunnel->server.fd, &tunnel->target,
                       named) < 0)
        reset(tunnel);
}

static void on_hello_late(struct timer *timer)
{
    ask_about(OWNER_OF(timer, struct tunnel, timer), NULL);
}

/* The hello stays in the socket, so the relay needs no buffer to start from. */
static void await_hello(struct tunnel *tunnel, int size)
{
    /* Woken with nothing new: the client has closed, or the kernel will hold no more. */
    if (size == tunnel->hello_size) {
        ask_about(tunnel, NULL);
        return;
    }
    if (!tunnel->hello_size)
        loop_after(&proxy_loop, &tunnel->timer, HELLO_MS);
    tunnel->hello_size = size;
    wake_at(tunnel, size + 1);
}

static void read_line(struct tunnel *tunnel, size_t got)
{
    struct buffer *line = &tunnel->line;
    size_t known = line->length;

    buffer_add(line, scratch, got);
    enum http_guess guess = line->full ? HTTP_YES : http_guess(line->data, line->length);
    if (guess == HTTP_NO) {
        pass(tunnel);
    } else if (guess == HTTP_YES) {
        stop_watching(tunnel);
        http_inspect(tunnel->client.fd, tunnel->server.fd, &tunnel->target, buffer_string(line),
                     known);
        release(tunnel);
    } else {
        ssize_t sent = budget_send(UPLOAD, tunnel->client.fd, tunnel->server.fd, scratch, got);
        if (sent < 0 && errno == EAGAIN) {
            loop_watch(&proxy_loop, &tunnel->client, 0);
            loop_watch(&proxy_loop, &tunnel->server, tunnel->server.events | EPOLLOUT);
        } else if (sent < 0) {
            pass(tunnel); /* nothing reaches that server any more */
            return;
        }
        line->length = known + (sent > 0 ? sent : 0);
        recv(tunnel->client.fd, scratch, line->length - known, MSG_TRUNC);
    }
}

/* Some servers take the end of the stream for the end of the line. */
static bool ends_as_request(struct buffer *line)
{
    if (!line->length)
        return false;
    buffer_add_string(line, "\n");
    return line->full || http_guess(line->data, line->length) == HTTP_YES;
}

static void read_client(struct tunnel *tunnel)
{
    ssize_t got = recv(tunnel->client.fd, scratch, sizeof scratch, MSG_PEEK);
    struct hello hello;

    if (got < 0 && errno == EAGAIN)
        return;
    if (got <= 0) {
        (got < 0 || ends_as_request(&tunnel->line) ? reset : pass)(tunnel);
        return;
    }
    switch (tunnel->line.length ? HELLO_NOT_TLS : hello_parse(scratch, got, &hello)) {
    case HELLO_NOT_TLS:
        if (tunnel->hello_size)
            pass(tunnel);
        else
            read_line(tunnel, got);
        break;
    case HELLO_NEED_MORE:
        await_hello(tunnel, (int)got);
        break;
    case HELLO_MALFORMED:
        ask_about(tunnel, NULL);
        break;
    case HELLO_WHOLE:
        if (!hello.has_name || target_same_host(&hello.server, &tunnel->target))
            pass(tunnel);
        else
            ask_about(tunnel, &hello.server);
    }
}

/* Waits for the server's bytes or the client's room, and leaves the other direction as it is. */
static void await_greeting(struct tunnel *tunnel, uint32_t client, uint32_t server)
{
    if (loop_watch(&proxy_loop, &tunnel->client, (tunnel->client.events & EPOLLIN) | client) ||
        loop_watch(&proxy_loop, &tunnel->server, (tunnel->server.events & EPOLLOUT) | server))
        reset(tunnel);
}

static void read_server(struct tunnel *tunnel)
{
    /* Woken by a hang-up, while the rest waits for the hello to be checked. */
    if (!tunnel->greeting_left) {
        await_greeting(tunnel, 0, 0);
        return;
    }
    ssize_t got = recv(tunnel->server.fd, scratch, tunnel->greeting_left, MSG_PEEK);

    if (got < 0 && errno != EAGAIN) {
        reset(tunnel);
        return;
    }
    if (got == 0)
        shutdown(tunnel->client.fd, SHUT_WR);
    if (got <= 0) {
        await_greeting(tunnel, 0, got < 0 ? EPOLLIN : 0);
        return;
    }
    ssize_t sent = budget_send(DOWNLOAD, tunnel->server.fd, tunnel->client.fd, scratch, got);
    if (sent < 0) {
        await_greeting(tunnel, errno == EAGAIN ? EPOLLOUT : 0, 0);
        return;
    }
    recv(tunnel->server.fd, scratch, sent, MSG_TRUNC);
    tunnel->greeting_left -= sent;
    if (tunnel->greeting_left || tunnel->hello_size)
        await_greeting(tunnel, 0, tunnel->greeting_left ? EPOLLIN : 0);
    else
        pass(tunnel);
}

static void on_client(struct watch *watch, uint32_t events)
{
    struct tunnel *tunnel = OWNER_OF(watch, struct tunnel, client);

    if (events & EPOLLOUT || !(watch->events & EPOLLIN))
        read_server(tunnel);
    else
        read_client(tunnel);
}

static void on_server(struct watch *watch, uint32_t events)
{
    struct tunnel *tunnel = OWNER_OF(watch, struct tunnel, server);

    if (events & EPOLLERR)
        pass(tunnel); /* the relay delivers its last words, then the reset */
    else if (!(events & watch->events & EPOLLOUT))
        read_server(tunnel);
    else if (loop_watch(&proxy_loop, watch, watch->events & EPOLLIN) < 0 ||
             loop_watch(&proxy_loop, &tunnel->client, tunnel->client.events | EPOLLIN) < 0)
        reset(tunnel);
}

void tunnel_start(int client, int server, const struct target *target)
{
    struct tunnel *tunnel = malloc(sizeof *tunnel);

    if (!tunnel) {
        connection_reset(&(struct watch){.fd = client});
        connection_reset(&(struct watch){.fd = server});
        return;
    }
    *tunnel = (struct tunnel){
        .client = {.fd = client, .ready = on_client},
        .server = {.fd = server, .ready = on_server},
        .timer.expired = on_hello_late,
        .asker.answered = on_verdict,
        .line.limit = HTTP_HEAD_MAX,
        .greeting_left = GREETING_MAX,
        .target = *target,
    };
    LIST_INSERT_HEAD(&tunnels, tunnel, link);
    if (loop_watch(&proxy_loop, &tunnel->client, EPOLLIN) < 0 ||
        loop_watch(&proxy_loop, &tunnel->server, EPOLLIN) < 0)
        reset(tunnel);
}

bool tunnel_has_bytes_waiting(void)
{
    queue_each (tunnel, &tunnels)
        if (tunnel->is_asking || socket_has_unread(tunnel->client.fd) ||
            (tunnel->line.length && socket_has_unsent(tunnel->server.fd)))
            return true;
    return false;
}
