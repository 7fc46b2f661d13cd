#include "net/proxy/tunnel.h"

#include "net/parse/hello.h"
#include "net/parse/http.h"
#include "net/proxy/ask.h"
#include "net/proxy/exchange.h"
#include "net/proxy/ledger.h"
#include "net/proxy/relay.h"
#include "net/proxy/stream.h"
#include "util/arena.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

enum {
    HELLO_MS = 10000,
    /* A server that says this much before any request is neither a TLS nor an HTTP server. */
    GREETING_MAX = 16384,
};

struct opening {
    LIST_ENTRY(opening) link;
    struct loop *loop;
    struct watch client, server;
    struct timer timer;
    struct asker asker;
    /*
     * An unfinished first line, which the server has too: no HTTP server acts on one, and another
     * protocol's client may be waiting for the reply to it.
     */
    struct buffer line;
    int hello_size; /* of the part of a hello that waits in the client's socket */
    struct http_body greeting;
    bool is_asking;
    struct target target;
};

static LIST_HEAD(, opening) openings;
static char scratch[HELLO_MAX];

static void stop_watching(struct opening *opening)
{
    loop_watch(opening->loop, &opening->client, 0);
    loop_watch(opening->loop, &opening->server, 0);
    loop_cancel(&opening->timer);
}

static void release(struct opening *opening)
{
    LIST_REMOVE(opening, link);
    buffer_free(&opening->line);
    free(opening);
}

static void reset(struct opening *opening)
{
    stop_watching(opening);
    stream_reset(opening->client.fd);
    stream_reset(opening->server.fd);
    release(opening);
}

static void wake_at(struct opening *opening, int bytes)
{
    setsockopt(opening->client.fd, SOL_SOCKET, SO_RCVLOWAT, &bytes, sizeof bytes);
}

static void pass(struct opening *opening)
{
    loop_cancel(&opening->timer);
    if (opening->hello_size)
        wake_at(opening, 1);
    relay_adopt(opening->loop, &opening->client, &opening->server);
    release(opening);
}

static void on_verdict(struct asker *asker, const struct answer *answer, int server)
{
    struct opening *opening = OWNER_OF(asker, struct opening, asker);

    (void)server;
    if (answer->type == ANSWER_ALLOWED)
        pass(opening);
    else
        reset(opening);
}

static void ask_about(struct opening *opening, const struct target *named)
{
    stop_watching(opening);
    opening->is_asking = true;
    ledger_note_name(opening->server.fd, named);
    if (ask_about_name(&opening->asker, QUESTION_TLS_NAME, &opening->target, named) < 0)
        reset(opening);
}

static void on_hello_late(struct timer *timer)
{
    ask_about(OWNER_OF(timer, struct opening, timer), NULL);
}

/* The hello stays in the socket, so the relay needs no buffer to start from. */
static void await_hello(struct opening *opening, int size)
{
    /* Woken with nothing new: the client has closed, or the kernel will hold no more. */
    if (size == opening->hello_size) {
        ask_about(opening, NULL);
        return;
    }
    if (!opening->hello_size)
        loop_after(opening->loop, &opening->timer, HELLO_MS);
    opening->hello_size = size;
    wake_at(opening, size + 1);
}

static void read_line(struct opening *opening, size_t got)
{
    struct buffer *line = &opening->line;
    size_t known = line->length;

    buffer_add(line, scratch, got);
    enum http_guess guess = line->full ? HTTP_YES : http_guess(line->data, line->length);
    if (guess == HTTP_NO) {
        pass(opening);
    } else if (guess == HTTP_YES) {
        stop_watching(opening);
        exchange_inspect(opening->loop, opening->client.fd, opening->server.fd, &opening->target,
                         buffer_string(line), known);
        release(opening);
    } else {
        ssize_t sent = budget_send(UPLOAD, opening->client.fd, opening->server.fd, scratch, got);
        if (sent < 0 && errno == EAGAIN) {
            loop_watch(opening->loop, &opening->client, 0);
            loop_watch(opening->loop, &opening->server, opening->server.events | EPOLLOUT);
        } else if (sent < 0) {
            pass(opening); /* nothing reaches that server any more */
            return;
        }
        line->length = known + (sent > 0 ? sent : 0);
        recv(opening->client.fd, scratch, line->length - known, MSG_TRUNC);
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

static void read_client(struct opening *opening)
{
    ssize_t got = recv(opening->client.fd, scratch, sizeof scratch, MSG_PEEK);
    struct hello hello;

    if (got < 0 && errno == EAGAIN)
        return;
    if (got <= 0) {
        (got < 0 || ends_as_request(&opening->line) ? reset : pass)(opening);
        return;
    }
    switch (opening->line.length ? HELLO_NOT_TLS : hello_parse(scratch, got, &hello)) {
    case HELLO_NOT_TLS:
        if (opening->hello_size)
            pass(opening);
        else
            read_line(opening, got);
        break;
    case HELLO_NEED_MORE:
        await_hello(opening, (int)got);
        break;
    case HELLO_MALFORMED:
        ask_about(opening, NULL);
        break;
    case HELLO_WHOLE:
        if (!hello.has_name || target_same_host(&hello.server, &opening->target))
            pass(opening);
        else
            ask_about(opening, &hello.server);
    }
}

/* Waits for the server's bytes or for the client's room, and leaves the other direction as it is.
 */
static void await_greeting(struct opening *opening, uint32_t client, uint32_t server)
{
    if (loop_watch(opening->loop, &opening->client, (opening->client.events & EPOLLIN) | client) ||
        loop_watch(opening->loop, &opening->server, (opening->server.events & EPOLLOUT) | server))
        reset(opening);
}

static void read_server(struct opening *opening)
{
    switch (stream_copy(opening->server.fd, opening->client.fd, &opening->greeting, DOWNLOAD)) {
    case STREAM_BLOCKED:
        await_greeting(opening, EPOLLOUT, 0);
        break;
    case STREAM_ENDED:
        shutdown(opening->client.fd, SHUT_WR);
        await_greeting(opening, 0, 0);
        break;
    case STREAM_REFUSED:
        await_greeting(opening, 0, 0);
        break;
    case STREAM_BROKEN:
        reset(opening);
        break;
    default:
        if (opening->greeting.state != BODY_DONE)
            await_greeting(opening, 0, EPOLLIN);
        else if (opening->hello_size)
            await_greeting(opening, 0, 0);
        else
            pass(opening);
    }
}

static void on_client(struct watch *watch, uint32_t events)
{
    struct opening *opening = OWNER_OF(watch, struct opening, client);

    if (events & EPOLLOUT || !(watch->events & EPOLLIN))
        read_server(opening);
    else
        read_client(opening);
}

static void on_server(struct watch *watch, uint32_t events)
{
    struct opening *opening = OWNER_OF(watch, struct opening, server);

    if (events & EPOLLERR)
        pass(opening); /* the relay delivers its last words, then the reset */
    else if (!(events & watch->events & EPOLLOUT))
        read_server(opening);
    else if (loop_watch(opening->loop, watch, watch->events & EPOLLIN) < 0 ||
             loop_watch(opening->loop, &opening->client, opening->client.events | EPOLLIN) < 0)
        reset(opening);
}

void tunnel_start(struct loop *loop, int client, int server, const struct target *target)
{
    struct opening *opening = malloc(sizeof *opening);

    if (!opening) {
        stream_reset(client);
        stream_reset(server);
        return;
    }
    *opening = (struct opening){
        .loop = loop,
        .client = {.fd = client, .ready = on_client},
        .server = {.fd = server, .ready = on_server},
        .timer.expired = on_hello_late,
        .asker.answered = on_verdict,
        .line.limit = EXCHANGE_HEAD_MAX,
        .greeting = {BODY_COUNTED, GREETING_MAX},
        .target = *target,
    };
    LIST_INSERT_HEAD(&openings, opening, link);
    if (loop_watch(loop, &opening->client, EPOLLIN) < 0 ||
        loop_watch(loop, &opening->server, EPOLLIN) < 0)
        reset(opening);
}

void tunnel_accept(struct loop *loop, int client, int server, const struct target *target)
{
    static const char established[] = "HTTP/1.1 200 Connection established\r\n\r\n";

    /* It fits the socket. If the client has left, the tunnel finds that out. */
    send(client, established, sizeof established - 1, MSG_NOSIGNAL);
    tunnel_start(loop, client, server, target);
}

bool tunnel_has_bytes_waiting(void)
{
    for (struct opening *opening = LIST_FIRST(&openings); opening;
         opening = LIST_NEXT(opening, link))
        if (opening->is_asking || socket_has_unread(opening->client.fd) ||
            (opening->line.length && socket_has_unsent(opening->server.fd)))
            return true;
    return false;
}
