/*
 * The proxy process. It reads what a step sends, so it can do nothing else: the supervisor decides,
 * and hands it connected sockets. A connection to the proxy's port starts here, with its first
 * head. A plain request goes on as an exchange. A CONNECT waits for the answer, and becomes a
 * tunnel or hears a refusal.
 */
#include "net/helper.h"
#include "net/parse/http.h"
#include "net/proxy/ask.h"
#include "net/proxy/direct.h"
#include "net/proxy/dns_stub.h"
#include "net/proxy/exchange.h"
#include "net/proxy/listeners.h"
#include "net/proxy/refusal.h"
#include "net/proxy/relay.h"
#include "net/proxy/socks.h"
#include "net/proxy/stream.h"
#include "net/proxy/tunnel.h"
#include "seccomp/seccomp.h"
#include "util/arena.h"
#include "util/fd.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    HEAD_MS = 10000,
    DRAIN_POLL_MS = 1,
};

struct connection {
    LIST_ENTRY(connection) link;
    struct watch client;
    struct timer timer;
    struct buffer head; /* only of one that came in pieces */
    struct asker asker;
    struct target target;
};

static struct loop loop;
static LIST_HEAD(, connection) connections;
static char scratch[HTTP_HEAD_MAX];

static void close_connection(struct connection *connection)
{
    loop_close_watch(&loop, &connection->client);
    loop_cancel(&connection->timer);
    buffer_free(&connection->head);
    LIST_REMOVE(connection, link);
    free(connection);
}

/* Ends the connection's stay here, and gives its socket. */
static int take_client(struct connection *connection)
{
    loop_watch(&loop, &connection->client, 0);
    int client = fd_take(&connection->client.fd);
    close_connection(connection);
    return client;
}

static void refuse(struct connection *connection, int status, const char *text)
{
    refusal_send(&loop, take_client(connection), false, status, text);
}

static void on_answer(struct asker *asker, const struct answer *answer, int server)
{
    struct connection *connection = OWNER_OF(asker, struct connection, asker);
    struct target target = connection->target;

    if (server >= 0)
        tunnel_accept(&loop, take_client(connection), server, &target);
    else
        refusal_explain(&loop, take_client(connection), false, answer);
}

static void submit(struct connection *connection, const struct http_request *request)
{
    if (!request->is_connect) {
        exchange_forward(&loop, take_client(connection), scratch, request->head.length);
        return;
    }
    connection->target = request->target;
    dns_stub_restore_name(&connection->target);
    if (ask_supervisor(&connection->asker, QUESTION_DIAL, &connection->target) < 0) {
        refuse(connection, 503, TOO_MANY_QUESTIONS);
        return;
    }
    loop_watch(&loop, &connection->client, 0);
    loop_cancel(&connection->timer);
    buffer_free(&connection->head);
}

static void on_head_late(struct timer *timer)
{
    refuse(OWNER_OF(timer, struct connection, timer), 408, "the request's head came too slowly");
}

static void await_head(struct connection *connection)
{
    if (!connection->timer.later)
        loop_after(&loop, &connection->timer, HEAD_MS);
    if (connection->head.full || loop_watch(&loop, &connection->client, EPOLLIN) < 0)
        close_connection(connection);
}

/* Peeks first, so that whatever follows the head stays in the socket for the relay. */
static void on_head_bytes(struct watch *watch, uint32_t events)
{
    struct connection *connection = OWNER_OF(watch, struct connection, client);
    size_t known = connection->head.length;
    struct http_request request;
    struct error error;
    ssize_t got = recv(watch->fd, scratch + known, sizeof scratch - known, MSG_PEEK);

    (void)events;
    if (got <= 0) {
        if (got < 0 && errno == EAGAIN)
            await_head(connection);
        else
            close_connection(connection);
        return;
    }
    if (!known && scratch[0] == SOCKS_VERSION) {
        loop_watch(&loop, watch, 0);
        socks_open(&loop, fd_take(&watch->fd));
        close_connection(connection);
        return;
    }
    memcpy(scratch, buffer_string(&connection->head), known);

    int whole = http_request_parse(scratch, known + got, &request, &error);
    recv(watch->fd, scratch + known, whole > 0 ? request.head.length - known : (size_t)got, 0);
    if (whole < 0) {
        refuse(connection, 400, error.text);
    } else if (whole) {
        submit(connection, &request);
    } else if (known + got == sizeof scratch) {
        refuse(connection, 431, "the request's head is longer than 16 KiB");
    } else {
        buffer_add(&connection->head, scratch + known, got);
        await_head(connection);
    }
}

static void open_connection(int client, bool has_room)
{
    struct connection *connection = malloc(sizeof *connection);

    if (!connection) {
        fd_close(&client);
        return;
    }
    *connection = (struct connection){
        .client = {.fd = client, .ready = on_head_bytes},
        .timer.expired = on_head_late,
        .head.limit = HTTP_HEAD_MAX,
        .asker.answered = on_answer,
    };
    LIST_INSERT_HEAD(&connections, connection, link);
    if (!has_room)
        refuse(connection, 503, OUT_OF_DESCRIPTORS);
    else
        on_head_bytes(&connection->client, EPOLLIN);
}

static bool has_bytes_waiting(void)
{
    for (struct connection *connection = LIST_FIRST(&connections); connection;
         connection = LIST_NEXT(connection, link))
        if (socket_has_unread(connection->client.fd))
            return true;
    return tunnel_has_bytes_waiting() || exchange_has_bytes_waiting();
}

/* A client may have connected, written and left before its server was dialled. */
static void drain_once_answered(struct timer *timer)
{
    if (has_bytes_waiting() || direct_has_bytes_waiting())
        loop_after(&loop, timer, DRAIN_POLL_MS);
    else
        relay_drain(&loop);
}

/* The supervisor bounds the wait. */
static void on_step_gone(void)
{
    static struct timer poll = {.expired = drain_once_answered};

    listeners_close();
    drain_once_answered(&poll);
}

int netproxy_main(void)
{
    struct error error;

    listeners_open(&loop, open_connection);
    /* The supervisor waits for the channel to close: this copy holds it open until the exit. */
    if (helper_confine("sbx-proxy") < 0 || dup(HELPER_CHANNEL) < 0 ||
        loop_open(&loop, &error) < 0 || ask_open(&loop, HELPER_CHANNEL, on_step_gone) < 0 ||
        seccomp_install(HELPER_FILTER(proxy), &error) < 0)
        return EXIT_ERROR;
    /* Not a return: exit handlers make calls that the filter forbids. */
    _exit(loop_run(&loop, &error) < 0 ? EXIT_ERROR : 0);
}
