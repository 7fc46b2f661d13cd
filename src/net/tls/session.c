#include "net/tls/session.h"

#include "net/sockets.h"
#include "util/fd.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    MOST_SESSIONS = 1024, /* their memory counts against no limit of the step's */
    ROUNDS = 8,           /* before other sessions get their turn */
    HANDSHAKE_MS = 30000,
    TLS_HANDSHAKE_RECORD = 0x16,
};

/* Each phase has a step, which returns whether anything moved. The end of the session does. */

static bool begin_http(struct session *session)
{
    loop_cancel(&session->exchange.timer);
    session->phase = PHASE_HTTP;
    return true;
}

/* The proxy's own request is only a cue: it cannot choose where the tunnel leads. */
static bool step_chain(struct session *session)
{
    struct tls_socket *client = &session->client;
    BUFFER(request, PROXY_HEAD_MAX);

    if (!tls_socket_fill(client))
        return false;
    if (client->has_ended)
        return session_close(session, false);
    if (!memmem(client->in, client->end, "\r\n\r\n", 4))
        return true;
    client->at = client->end;
    http_format_connect(&request, &session->order.target, session->order.login);
    tls_socket_write(&session->server, request.data, request.length);
    session->phase = PHASE_CHAINED;
    return true;
}

static bool step_chained(struct session *session)
{
    struct tls_socket *server = &session->server;
    struct http_head head;
    struct error error;
    char status[32];

    tls_socket_fill(&session->client);
    tls_socket_fill(server);
    int whole = tls_socket_waiting(server)
                    ? http_response_parse(server->in + server->at, tls_socket_waiting(server),
                                          false, &head, &error)
                    : 0;
    if (!whole && !server->has_ended && !session->client.has_ended &&
        tls_socket_waiting(server) < PROXY_HEAD_MAX)
        return false;
    /* Only the status counts: proxies put framing headers on a response that has no body. */
    if (!whole || !head.length)
        return session_close(session, false);
    server->at += head.length;
    if (head.status < 200)
        return true;
    tls_socket_write(&session->client, status,
                     snprintf(status, sizeof status, "HTTP/1.1 %d \r\n\r\n", head.status));
    session->phase = PHASE_SNIFF;
    return head.status < 300 || session_close(session, false);
}

static bool step_sniff(struct session *session)
{
    const struct target *target = &session->order.target;
    bool has_rules = policy_has_request_rules(session->worker->policy, target);
    char first = 0;

    tls_socket_fill(&session->server);
    bool server_began = tls_socket_waiting(&session->server) || session->server.has_ended;
    ssize_t got = recv(session->client.watch.fd, &first, 1, MSG_PEEK);
    if (got < 0 && errno == EAGAIN && !server_began)
        return false;
    if (got > 0 && first == TLS_HANDSHAKE_RECORD && !server_began) {
        session->phase = PHASE_ACCEPT;
        loop_after(&session->worker->loop, &session->exchange.timer, HANDSHAKE_MS);
        return tls_socket_accept(&session->client, target) || session_close(session, false);
    }
    if (!has_rules) {
        session->phase = PHASE_OPAQUE;
        return true;
    }
    if (tls_socket_waiting(&session->server))
        return session_deny(session, 403, session->name,
                            "the server does not speak HTTP, and the host has request rules", "");
    return begin_http(session);
}

static bool lose_server(struct session *session, const char *why)
{
    snprintf(session->failure, sizeof session->failure, "cannot reach %s by TLS: %.200s",
             session->name, why);
    session_notice(session, "%s", session->failure);
    tls_socket_flush(&session->server);
    tls_socket_close(&session->worker->loop, &session->server);
    return begin_http(session);
}

static bool step_accept(struct session *session)
{
    struct target named = session->order.target;
    struct error error;
    int done = tls_socket_handshake(&session->client, &error);

    if (done < 0) {
        session_notice(session,
                       "a client gave up on TLS to %s: %.100s (it must speak HTTP/1.1, and trust "
                       "the CAs in $SSL_CERT_FILE)",
                       session->name, error.text);
        return session_close(session, false);
    }
    if (!done)
        return false;
    const char *asked = ssl.SSL_get_servername(session->client.tls, TLSEXT_NAMETYPE_host_name);
    /* A target has no such name, only the address. */
    if (asked && !*named.name && address_is_loopback(&named.address) &&
        strcasecmp(asked, "localhost") == 0)
        strcpy(named.name, "localhost");
    session->phase = PHASE_CONNECT;
    return tls_socket_connect(&session->server, &named) || lose_server(session, openssl_reason());
}

static bool step_connect(struct session *session)
{
    struct error error;
    int done = tls_socket_handshake(&session->server, &error);

    tls_socket_fill(&session->client);
    if (done < 0)
        return lose_server(session, error.text);
    if (!done)
        return session->client.has_ended && !tls_socket_waiting(&session->client) &&
               session_close(session, false);
    session->served = vault_serves(session->worker->vault, &session->order.target);
    return begin_http(session);
}

static bool step_http(struct session *session)
{
    enum progress progress = exchange_step(&session->exchange);

    if (progress == WAITS && session->exchange.request.state == FLOW_HEAD) {
        tls_socket_trim(&session->client);
        tls_socket_trim(&session->server);
    }
    return progress != WAITS;
}

static bool pour(struct tls_socket *from, struct tls_socket *to, bool *has_shut)
{
    if (to->out.length || *has_shut)
        return false;
    tls_socket_fill(from);
    if (tls_socket_waiting(from)) {
        tls_socket_write(to, from->in + from->at, tls_socket_waiting(from));
        from->at = from->end;
        return true;
    }
    if (from->has_ended)
        shutdown(to->watch.fd, SHUT_WR);
    return *has_shut = from->has_ended;
}

static bool step_opaque(struct session *session)
{
    bool moved = pour(&session->client, &session->server, &session->has_shut_server);

    moved |= pour(&session->server, &session->client, &session->has_shut_client);
    if (session->has_shut_server && (session->has_shut_client || session->client.is_unwritable))
        return session_close(session, false);
    return moved;
}

/* Input is discarded while the last bytes leave: many clients read only after their upload. */
static bool step_closing(struct session *session)
{
    struct tls_socket *client = &session->client;

    ssl.SSL_free(client->tls);
    client->tls = NULL;
    client->at = client->end;
    if (client->out.length)
        return tls_socket_fill(client);
    loop_watch(&session->worker->loop, &client->watch, 0);
    socket_linger(&session->worker->loop, fd_take(&client->watch.fd));
    session->phase = PHASE_GONE;
    return true;
}

static void release(struct session *session)
{
    struct worker *worker = session->worker;

    session_close(session, false);
    tls_socket_close(&worker->loop, &session->client);
    filter_free(&session->filters[UPLOAD]);
    filter_free(&session->filters[DOWNLOAD]);
    exchange_close(&session->exchange);
    buffer_free(&session->basic);
    buffer_free(&session->uri);
    refresh_forget(session);
    worker->session_count--;
    LIST_REMOVE(session, link);
    free(session);
    worker->loop.done |= worker->is_finishing && LIST_EMPTY(&worker->sessions);
}

/* With `has_more`, room to write serves as the loop's cue to come back. */
static int await(struct session *session, struct tls_socket *socket, bool has_more)
{
    /* One that may have input is left unread for a reason, and is looked at with the next event. */
    bool reads = !socket->has_ended && (socket->would_block || session->phase == PHASE_SNIFF);

    if (socket->watch.fd < 0)
        return 0;
    return loop_watch(&session->worker->loop, &socket->watch,
                      (reads ? EPOLLIN : 0) | (socket->out.length || has_more ? EPOLLOUT : 0));
}

static void advance(struct session *session)
{
    static bool (*const steps[])(struct session *) = {
        [PHASE_CHAIN] = step_chain,   [PHASE_CHAINED] = step_chained, [PHASE_SNIFF] = step_sniff,
        [PHASE_ACCEPT] = step_accept, [PHASE_CONNECT] = step_connect, [PHASE_HTTP] = step_http,
        [PHASE_OPAQUE] = step_opaque, [PHASE_CLOSING] = step_closing,
    };
    struct tls_socket *client = &session->client, *server = &session->server;
    bool moved = true;

    for (int i = 0; i < ROUNDS && moved && session->phase != PHASE_GONE; i++) {
        moved = steps[session->phase](session);
        moved |= tls_socket_flush(client);
        moved |= tls_socket_flush(server);
    }
    bool is_spent = session->worker->is_finishing && client->has_ended &&
                    !tls_socket_waiting(client) && !server->out.length && !moved &&
                    !session->refresh;
    if (session->phase == PHASE_GONE || is_spent || await(session, client, moved) < 0 ||
        await(session, server, moved) < 0)
        release(session);
}

static void on_ready(struct watch *watch, uint32_t events)
{
    struct tls_socket *socket = OWNER_OF(watch, struct tls_socket, watch);

    socket->would_block &= events == EPOLLOUT;
    advance(socket->session);
}

static void on_late(struct timer *timer)
{
    struct session *session = OWNER_OF(timer, struct session, exchange.timer);

    if (session->phase == PHASE_CONNECT)
        lose_server(session, "the handshake timed out");
    else if (session->phase == PHASE_HTTP)
        session_refuse(session, 408, "the request's head came too slowly");
    else
        session->phase = PHASE_GONE;
    advance(session);
}

static void on_pause(struct timer *timer)
{
    struct session *session = OWNER_OF(timer, struct session, pause);
    BUFFER(out, FILTER_LIMIT);

    /* The worker itself may have been what stood still. */
    session->server.would_block = false;
    tls_socket_fill(&session->server);
    if (!tls_socket_waiting(&session->server) && !session->server.was_reset)
        filter_pause(&session->filters[DOWNLOAD], &out);
    tls_socket_write(&session->client, out.data, out.length);
    advance(session);
}

void session_open(struct worker *worker, const struct tls_order *order, int client, int server)
{
    bool is_full = worker->session_count == MOST_SESSIONS;
    struct session *session = client < 0 || server < 0 || is_full ? NULL : malloc(sizeof *session);

    if (is_full)
        worker->report(&(struct tls_report){
            .type = TLS_NOTICE,
            .why = "1,024 connections are open to hosts with secrets or request rules, so a "
                   "further one was closed (use fewer at once)"});
    if (!session) {
        fd_close(&client);
        fd_close(&server);
        return;
    }
    *session = (struct session){
        .worker = worker,
        .order = *order,
        .client = {{client, on_ready, 0}, session, .out.limit = 2 * FILTER_LIMIT},
        .server = {{server, on_ready, 0}, session, .out.limit = 2 * FILTER_LIMIT},
        .exchange.timer.expired = on_late,
        .pause.expired = on_pause,
        .uri.limit = HTTP_HEAD_MAX,
        .phase = order->is_chained ? PHASE_CHAIN : PHASE_SNIFF,
        .basic.limit = (size_t)2 * HTTP_HEAD_MAX,
        .masks = {.items = &session->basic_mask, .next = &worker->masks},
    };
    exchange_open(&session->exchange, &session_http_ops, &worker->loop);
    target_format(&order->target, session->name);
    LIST_INSERT_HEAD(&worker->sessions, session, link);
    worker->session_count++;
    socket_nodelay(server);
    if (order->is_forward)
        begin_http(session);
    advance(session);
}

static bool may_stay(const struct session *session)
{
    const struct policy *policy = session->worker->policy;
    const struct tls_order *order = &session->order;
    const struct destination destination = {
        *order->target.name ? order->peer : order->target.address, false};
    bool is_unresolved = order->is_chained && *order->target.name;

    /* Only here is the address still known. */
    if (!policy_decide_network(policy, &order->target, is_unresolved ? NULL : &destination).allowed)
        return false;
    if (!policy_has_request_rules(policy, &order->target))
        return true;
    /* An upload or a WebSocket could go on for ever. */
    bool is_open_ended =
        session->exchange.request.state == FLOW_BODY || session->exchange.now.may_upgrade;
    return session->phase != PHASE_OPAQUE && (!is_open_ended || session_request_stands(session));
}

void sessions_recheck(struct worker *worker)
{
    worker->loop.done |= worker->is_finishing && LIST_EMPTY(&worker->sessions);
    queue_each (session, &worker->sessions) {
        if (worker->is_finishing || may_stay(session))
            advance(session);
        else
            release(session);
    }
}
