#include "net/tls/session.h"

#include "net/proxy/chain.h"
#include "net/proxy/refusal.h"
#include "net/proxy/stream.h"
#include "util/fd.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

enum {
    MOST_SESSIONS = 1024, /* their memory counts against no limit of the step's */
    ROUNDS = 8,           /* before other sessions get their turn */
    HANDSHAKE_MS = 30000,
    TLS_HANDSHAKE_RECORD = 0x16,
};

void session_notice(const struct session *session, const char *format, ...)
{
    struct tls_report report = {.type = TLS_NOTICE};
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(report.why, sizeof report.why, format, arguments);
    va_end(arguments);
    session->worker->report(&report);
}

void session_log(struct session *session, int status)
{
    if (!session->now.is_unlogged)
        return;
    struct tls_report report = {TLS_REQUEST, status, .secrets = session->now.secrets};

    session->now.is_unlogged = false;
    memcpy(report.method, session->now.method, sizeof report.method);
    memcpy(report.target, session->name, sizeof report.target);
    memcpy(report.what, session->now.path, sizeof session->now.path);
    session->worker->report(&report);
}

bool session_close(struct session *session, bool is_whole)
{
    if (is_whole)
        wire_say_goodbye(&session->client);
    session_log(session, 0);
    wire_close(&session->worker->loop, &session->server);
    loop_cancel(&session->timer);
    loop_cancel(&session->pause);
    session->phase = PHASE_CLOSING;
    return true;
}

bool session_refuse(struct session *session, int status, const char *text)
{
    BUFFER(response, INSPECTED_HEAD_MAX);

    if (session->now.is_final)
        return session_close(session, false);
    session_log(session, status);
    refusal_format(&response, session->now.is_head, status, text);
    wire_write(&session->client, response.data, response.length);
    return session_close(session, true);
}

bool session_deny(struct session *session, int status, const char *what, const char *why,
                  const char *fix)
{
    struct tls_report report = {.type = TLS_DENIAL};
    BUFFER(text, INSPECTED_HEAD_MAX);

    snprintf(report.what, sizeof report.what, "%s", what);
    snprintf(report.why, sizeof report.why, "%s", why);
    snprintf(report.fix, sizeof report.fix, "%s", fix);
    session->worker->report(&report);
    buffer_format(&text, "denied request %s%s%s", what, *why ? ": " : "", why);
    if (*fix)
        buffer_format(&text, " (add %s)", fix);
    return session_refuse(session, status, buffer_string(&text));
}

void session_skip_line_ends(struct wire *wire)
{
    while (wire_waiting(wire) && (wire->in[wire->at] == '\r' || wire->in[wire->at] == '\n'))
        wire->at++;
}

int session_carry(struct message *message, struct wire *from, struct wire *to)
{
    static struct buffer out = {.limit = FILTER_LIMIT};
    struct filter *filter = &message->filter;
    ssize_t taken = 0;

    out.length = 0;
    out.full = false;
    if (filter->body.state == BODY_DONE) {
        message->state = MESSAGE_SENT;
        return 1;
    }
    if (to->out.length)
        return 0;
    wire_fill(from);
    if (wire_waiting(from))
        taken = filter_feed(filter, from->in + from->at, wire_waiting(from), &out);
    else if (!from->has_ended)
        return 0;
    else if (from->was_reset || !filter_end(filter, &out))
        taken = -1;
    if (taken < 0)
        return -1;
    from->at += taken;
    wire_write(to, out.data, out.length);
    return 1;
}

static bool begin_http(struct session *session)
{
    loop_cancel(&session->timer);
    session->phase = PHASE_HTTP;
    session->request.state = MESSAGE_HEAD;
    return true;
}

/* The proxy's own request is only a cue: it cannot choose where the tunnel leads. */
static bool step_chain(struct session *session)
{
    struct wire *client = &session->client;
    BUFFER(request, HTTP_HEAD_MAX);

    if (!wire_fill(client))
        return false;
    if (client->has_ended)
        return session_close(session, false);
    if (!memmem(client->in, client->end, "\r\n\r\n", 4))
        return true;
    client->at = client->end;
    chain_format(&request, &session->order.target, session->order.login);
    wire_write(&session->server, request.data, request.length);
    session->phase = PHASE_CHAINED;
    return true;
}

static bool step_chained(struct session *session)
{
    struct wire *server = &session->server;
    struct http_head head;
    struct error error;
    char status[32];

    wire_fill(&session->client);
    wire_fill(server);
    int whole = wire_waiting(server)
                    ? http_response_parse(server->in + server->at, wire_waiting(server), false,
                                          &head, &error)
                    : 0;
    if (!whole && !server->has_ended && !session->client.has_ended &&
        wire_waiting(server) < HTTP_HEAD_MAX)
        return false;
    /* Only the status counts: proxies put framing headers on a response that has no body. */
    if (!whole || !head.length)
        return session_close(session, false);
    server->at += head.length;
    if (head.status < 200)
        return true;
    wire_write(&session->client, status,
               snprintf(status, sizeof status, "HTTP/1.1 %d \r\n\r\n", head.status));
    session->phase = PHASE_SNIFF;
    return head.status < 300 || session_close(session, false);
}

static bool step_sniff(struct session *session)
{
    const struct target *target = &session->order.target;
    bool is_held = policy_has_request_rules(session->worker->policy, target);
    char first = 0;

    wire_fill(&session->server);
    bool server_began = wire_waiting(&session->server) || session->server.has_ended;
    ssize_t got = recv(session->client.watch.fd, &first, 1, MSG_PEEK);
    if (got < 0 && errno == EAGAIN && !server_began)
        return false;
    if (got > 0 && first == TLS_HANDSHAKE_RECORD && !server_began) {
        session->phase = PHASE_ACCEPT;
        loop_after(&session->worker->loop, &session->timer, HANDSHAKE_MS);
        return wire_accept(&session->client, target) || session_close(session, false);
    }
    if (!is_held) {
        session->phase = PHASE_OPAQUE;
        return true;
    }
    if (wire_waiting(&session->server))
        return session_deny(session, 403, session->name,
                            "the server does not speak HTTP, and the host has request rules", "");
    return begin_http(session);
}

static bool lose_server(struct session *session, const char *why)
{
    snprintf(session->failure, sizeof session->failure, "cannot reach %s by TLS: %.200s",
             session->name, why);
    session_notice(session, "%s", session->failure);
    wire_flush(&session->server);
    wire_close(&session->worker->loop, &session->server);
    return begin_http(session);
}

static bool step_accept(struct session *session)
{
    struct target named = session->order.target;
    struct error error;
    int done = wire_shake(&session->client, &error);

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
    return wire_connect(&session->server, &named) || lose_server(session, openssl_reason());
}

static bool step_connect(struct session *session)
{
    struct error error;
    int done = wire_shake(&session->server, &error);

    wire_fill(&session->client);
    if (done < 0)
        return lose_server(session, error.text);
    if (!done)
        return session->client.has_ended && !wire_waiting(&session->client) &&
               session_close(session, false);
    session->served = vault_serves(session->worker->vault, &session->order.target);
    return begin_http(session);
}

static bool step_http(struct session *session)
{
    bool moved = session_step_response(session);

    return session->phase != PHASE_HTTP || session_step_request(session) || moved;
}

static bool pour(struct wire *from, struct wire *to, bool *has_shut)
{
    if (to->out.length || *has_shut)
        return false;
    wire_fill(from);
    if (wire_waiting(from)) {
        wire_write(to, from->in + from->at, wire_waiting(from));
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
    if (session->has_shut_server && (session->has_shut_client || session->client.is_deaf))
        return session_close(session, false);
    return moved;
}

/* Closing with bytes unread would reset the client, perhaps before it has read all. */
static bool step_closing(struct session *session)
{
    struct wire *client = &session->client;

    if (!client->out.length && !session->timer.later) {
        shutdown(client->watch.fd, SHUT_WR);
        loop_after(&session->worker->loop, &session->timer, FAREWELL_MS);
    }
    ssl.SSL_free(client->tls);
    client->tls = NULL;
    session->has_heard |= wire_waiting(client) > 0;
    client->at = client->end;
    if (client->out.length || !client->has_ended)
        return wire_fill(client);
    session->phase = PHASE_GONE;
    return true;
}

static void release(struct session *session)
{
    struct worker *worker = session->worker;

    session_close(session, false);
    wire_close(&worker->loop, &session->client);
    filter_free(&session->request.filter);
    filter_free(&session->response.filter);
    buffer_free(&session->basic);
    buffer_free(&session->uri);
    worker->session_count--;
    LIST_REMOVE(session, link);
    free(session);
    worker->loop.done |= worker->is_finishing && LIST_EMPTY(&worker->sessions);
}

/* With `has_more`, room to write serves as the loop's cue to come back. */
static int await(struct session *session, struct wire *wire, bool has_more)
{
    /* One that is not dry is left unread for a reason, and is looked at with the next event. */
    bool reads = !wire->has_ended && (wire->is_dry || session->phase == PHASE_SNIFF);

    if (wire->watch.fd < 0)
        return 0;
    return loop_watch(&session->worker->loop, &wire->watch,
                      (reads ? EPOLLIN : 0) | (wire->out.length || has_more ? EPOLLOUT : 0));
}

static void advance(struct session *session)
{
    static bool (*const steps[])(struct session *) = {
        [PHASE_CHAIN] = step_chain,   [PHASE_CHAINED] = step_chained, [PHASE_SNIFF] = step_sniff,
        [PHASE_ACCEPT] = step_accept, [PHASE_CONNECT] = step_connect, [PHASE_HTTP] = step_http,
        [PHASE_OPAQUE] = step_opaque, [PHASE_CLOSING] = step_closing,
    };
    struct wire *client = &session->client, *server = &session->server;
    bool moved = true;

    for (int i = 0; i < ROUNDS && moved && session->phase != PHASE_GONE; i++) {
        moved = steps[session->phase](session);
        moved |= wire_flush(client);
        moved |= wire_flush(server);
    }
    bool is_spent = session->worker->is_finishing && client->has_ended && !wire_waiting(client) &&
                    !server->out.length && !moved;
    if (session->phase == PHASE_GONE || is_spent || await(session, client, moved) < 0 ||
        await(session, server, moved) < 0)
        release(session);
}

static void on_client(struct watch *watch, uint32_t events)
{
    struct session *session = OWNER_OF(watch, struct session, client.watch);

    session->client.is_dry &= events == EPOLLOUT;
    advance(session);
}

static void on_server(struct watch *watch, uint32_t events)
{
    struct session *session = OWNER_OF(watch, struct session, server.watch);

    session->server.is_dry &= events == EPOLLOUT;
    advance(session);
}

static void on_late(struct timer *timer)
{
    struct session *session = OWNER_OF(timer, struct session, timer);

    if (session->phase == PHASE_CONNECT)
        lose_server(session, "the handshake timed out");
    else if (session->phase == PHASE_HTTP)
        session_refuse(session, 408, "the request's head came too slowly");
    else if (session->has_heard && ++session->farewells < MOST_FAREWELLS)
        loop_after(&session->worker->loop, timer, FAREWELL_MS);
    else
        session->phase = PHASE_GONE;
    session->has_heard = false;
    advance(session);
}

static void on_pause(struct timer *timer)
{
    struct session *session = OWNER_OF(timer, struct session, pause);
    BUFFER(out, FILTER_LIMIT);

    /* The worker itself may have been what stood still. */
    session->server.is_dry = false;
    wire_fill(&session->server);
    if (!wire_waiting(&session->server) && !session->server.was_reset)
        filter_pause(&session->response.filter, &out);
    wire_write(&session->client, out.data, out.length);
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
        .client = {.watch = {.fd = client, .ready = on_client}, .out.limit = 2 * FILTER_LIMIT},
        .server = {.watch = {.fd = server, .ready = on_server}, .out.limit = 2 * FILTER_LIMIT},
        .timer.expired = on_late,
        .pause.expired = on_pause,
        .uri.limit = INSPECTED_HEAD_MAX,
        .phase = order->is_chained ? PHASE_CHAIN : PHASE_SNIFF,
        .basic.limit = (size_t)2 * INSPECTED_HEAD_MAX,
        .masks = {.items = &session->basic_mask, .next = &worker->masks},
    };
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
    return session->phase != PHASE_OPAQUE &&
           (session->request.state != MESSAGE_BODY || session_request_stands(session));
}

void sessions_review(struct worker *worker)
{
    worker->loop.done |= worker->is_finishing && LIST_EMPTY(&worker->sessions);
    for (struct session *session = LIST_FIRST(&worker->sessions), *next; session; session = next) {
        next = LIST_NEXT(session, link);
        if (worker->is_finishing || may_stay(session))
            advance(session);
        else
            release(session);
    }
}
