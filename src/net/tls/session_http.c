/*
 * HTTP/1 in the TLS worker, on the loop of net/exchange.h. Each request is checked against the
 * request rules and gets its secrets. From a secret's host, no byte reaches the step unmasked.
 */
#include "net/tls/session.h"
#include "util/remedy.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    /*
     * After this much silence from a server, the end of its last piece is passed on unless it is a
     * secret's start. Longer than the gaps in a download, whose places a step could foresee.
     */
    PAUSE_MS = 200,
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

/* Reports the current request, once. */
static void log_request(struct session *session, int status)
{
    session->request.status = status;
    if (session->request.type == TLS_REQUEST)
        session->worker->report(&session->request);
    session->request.type = 0;
}

enum progress session_close(struct session *session, bool is_whole)
{
    if (is_whole)
        tls_socket_send_close_notify(&session->client);
    log_request(session, 0);
    tls_socket_close(&session->worker->loop, &session->server);
    loop_cancel(&session->exchange.timer);
    loop_cancel(&session->pause);
    session->phase = PHASE_CLOSING;
    return GONE;
}

enum progress session_refuse(struct session *session, int status, const char *text)
{
    BUFFER(response, HTTP_HEAD_MAX);

    if (session->exchange.now.is_final)
        return session_close(session, false);
    log_request(session, status);
    http_format_refusal(&response, session->exchange.now.is_head, status, text);
    tls_socket_write(&session->client, response.data, response.length);
    return session_close(session, true);
}

enum progress session_deny(struct session *session, int status, const char *what, const char *why,
                           const char *fix)
{
    struct tls_report report = {.type = TLS_DENIAL};
    ARENA_SCOPE;
    BUFFER(text, HTTP_HEAD_MAX);

    snprintf(report.what, sizeof report.what, "%s", what);
    snprintf(report.why, sizeof report.why, "%s", why);
    snprintf(report.fix, sizeof report.fix, "%s", fix);
    session->worker->report(&report);
    buffer_format(&text, "denied request %s%s%s", what, *why ? ": " : "", why);
    if (*fix)
        buffer_format(&text, " (%s)", remedy_flag(fix));
    return session_refuse(session, status, buffer_string(&text));
}

static struct session *owner(struct exchange *exchange)
{
    return OWNER_OF(exchange, struct session, exchange);
}

static struct tls_socket *source(struct exchange *exchange, enum direction direction)
{
    return direction == UPLOAD ? &owner(exchange)->client : &owner(exchange)->server;
}

static enum io peek(struct exchange *exchange, enum direction direction, char **bytes,
                    size_t *length)
{
    struct session *session = owner(exchange);
    struct tls_socket *from = source(exchange, direction);

    if (!tls_socket_waiting(from))
        tls_socket_fill(from);
    if (tls_socket_waiting(from)) {
        *bytes = from->in + from->at;
        *length = *length < tls_socket_waiting(from) ? *length : tls_socket_waiting(from);
        return IO_OK;
    }
    /* With no server, the first request is still read, so that it can be told why. */
    if (from->has_ended && (direction == UPLOAD || !*session->failure))
        return from->was_reset ? IO_BROKEN : IO_CLOSED;
    if (session->filters[direction].withheld.length && !session->pause.later)
        loop_after(exchange->loop, &session->pause, PAUSE_MS);
    return IO_WOULD_BLOCK;
}

static void consume(struct exchange *exchange, enum direction direction, size_t length)
{
    source(exchange, direction)->at += length;
}

static enum io forward(struct exchange *exchange, enum direction direction, char *bytes,
                       size_t *length)
{
    static struct buffer out = {.limit = FILTER_LIMIT};
    struct filter *filter = &owner(exchange)->filters[direction];

    out.length = 0;
    out.full = false;
    if (*length ? filter_feed(filter, bytes, *length, &out) != (ssize_t)*length
                : !filter_end(filter, &out))
        return IO_BROKEN;
    if (direction == DOWNLOAD)
        refresh_report_if_whole(owner(exchange));
    tls_socket_write(source(exchange, !direction), out.data, out.length);
    if (direction == DOWNLOAD && (out.length || !filter->withheld.length))
        loop_cancel(&owner(exchange)->pause);
    return IO_OK;
}

static enum io flush(struct exchange *exchange, enum direction direction)
{
    struct tls_socket *to = source(exchange, !direction);

    tls_socket_flush(to);
    if (to->out.length)
        return IO_WOULD_BLOCK;
    /* The answer to a refresh is read even if the client has left, since the old token is spent. */
    if (direction == DOWNLOAD && owner(exchange)->refresh)
        return IO_OK;
    /* A client that has left may still have an upload on its way. */
    return to->is_unwritable && (direction == UPLOAD || exchange->request.state == FLOW_SENT)
               ? IO_CLOSED
               : IO_OK;
}

static void half_close(struct exchange *exchange)
{
    if (!owner(exchange)->refresh)
        shutdown(owner(exchange)->server.watch.fd, SHUT_WR);
}

static struct http_text path_of(const struct http_request *request)
{
    struct http_text path = request->target.port ? request->path : request->head.uri;
    bool is_whole_server =
        path.length == 1 && *path.at == '*' && http_method_is(&request->head, "OPTIONS");

    return path.length && !is_whole_server ? path : (struct http_text){"/", 1};
}

static void note_request(struct session *session, const struct http_request *request)
{
    const struct http_head *head = &request->head;
    struct tls_report *note = &session->request;
    struct http_text path = path_of(request);

    *note = (struct tls_report){.type = TLS_REQUEST};
    session->override = head_find_override(head);
    session->uri.length = 0;
    buffer_add(&session->uri, path.at, path.length);
    memcpy(note->target, session->name, sizeof note->target);
    snprintf(note->method, sizeof note->method, "%.*s", (int)head->method.length, head->method.at);
    snprintf(note->what, REQUEST_PATH_SIZE, "%.*s", (int)path.length, path.at);
    note->what[strcspn(note->what, "?#")] = '\0';
}

static bool is_target(const struct session *session, const struct target *named)
{
    return target_same_host(named, &session->order.target) &&
           named->port == session->order.target.port;
}

static bool names_target(const struct session *session, const struct http_request *request)
{
    const struct http_text *host = &request->head.host;
    struct target named;
    struct error error;

    if (request->target.port && !is_target(session, &request->target))
        return false;
    return !host->length ||
           (target_parse(host->at, host->length, session->order.target.port, &named, &error) == 0 &&
            is_target(session, &named));
}

static struct request_verdict decide(const struct session *session, struct http_text method,
                                     struct http_text path)
{
    const struct request request = {
        method.at, method.length, session->client.tls != NULL, &session->order.target,
        path.at,   path.length};

    return policy_decide_request(session->worker->policy, &request);
}

bool session_request_stands(const struct session *session)
{
    const struct http_text method = {session->request.method, strlen(session->request.method)};
    const struct http_text uri = {session->uri.data, session->uri.length};

    return !session->override && !session->uri.full && decide(session, method, uri).allowed;
}

static uint64_t find_expired(const struct vault *vault)
{
    uint64_t expired = 0, now = vault_clock();

    for (size_t i = 0; i < vault->secret_count; i++)
        if (vault->secrets[i].expires_at && vault->secrets[i].expires_at <= now)
            expired |= UINT64_C(1) << i;
    return expired;
}

/* A server that expects no body may read it as a further request, which nothing has checked. */
static bool has_odd_body(const struct http_head *head)
{
    return head->body.state != BODY_DONE && !http_method_is(head, "POST") &&
           !http_method_is(head, "PUT") && !http_method_is(head, "PATCH");
}

static enum progress send_head(struct session *session, const struct http_request *request)
{
    const struct vault *vault = session->worker->vault;
    const struct tls_order *order = &session->order;

    filter_begin(&session->filters[UPLOAD], request->head.body, NULL);
    session->filters[UPLOAD].is_request = true;
    refresh_note_request(session, &request->head);

    struct rewrite rewrite = {
        .reads_response = session->refresh != NULL,
        .secrets = session->worker->secrets,
        .served = session->served,
        .expired = find_expired(vault),
        .host = session->name,
        .login = order->is_forward && order->is_chained ? order->login : NULL,
        .closes = session->exchange.now.client_closes |= has_odd_body(&request->head),
        .basic = &session->basic,
    };
    BUFFER(out, (size_t)3 * HTTP_HEAD_MAX);

    if (request->head.upgrades &&
        getentropy(session->handshake.nonce, sizeof session->handshake.nonce) == 0)
        rewrite.handshake = &session->handshake;
    head_rewrite_request(request, &rewrite, &out);
    if (out.full || session->basic.full)
        return session_refuse(session, 503, "out of memory");
    tls_socket_write(&session->server, out.data, out.length);
    explicit_bzero(out.data, out.length);

    size_t half = session->basic.length / 2;
    if (half)
        session->basic_mask = (struct mask){session->basic.data, session->basic.data + half, half};
    session->masks.count = half > 0;
    session->exchange.now.may_upgrade = rewrite.upgrades;
    session->request.secrets = rewrite.found & ~rewrite.expired;
    for (size_t i = 0; i < vault->secret_count; i++)
        if ((rewrite.found & rewrite.expired) >> i & 1)
            session_notice(session, "the secret %s has expired, and is not sent (raise `expires`)",
                           vault->secrets[i].name);
    if (*rewrite.passed_over)
        session_notice(session,
                       "a secret is not put into the header %s, which servers store, repeat or "
                       "route by (send it in Authorization, or the header that the API names)",
                       rewrite.passed_over);
    exchange_send_request(&session->exchange);
    return MOVED;
}

static enum progress on_request(struct exchange *exchange, struct http_request *request)
{
    struct session *session = owner(exchange);
    const struct http_head *head = &request->head;
    char why[sizeof(struct tls_report){0}.why];

    note_request(session, request);
    if (request->is_connect)
        return session_deny(session, 403, session->name, "a CONNECT inside it is not passed on",
                            "");
    if (!names_target(session, request))
        return session_deny(session, 403, session->name, "a request on it names another host", "");
    if (session->override &&
        policy_has_request_rules(session->worker->policy, &session->order.target)) {
        snprintf(why, sizeof why, "the header %s could get round its request rules",
                 session->override);
        return session_deny(session, 403, session->name, why, "");
    }
    struct request_verdict verdict = decide(session, head->method, path_of(request));
    if (!verdict.allowed)
        return session_deny(session, 403, verdict.what, verdict.why, verdict.fix);
    if (session->order.is_forward && *session->order.login && http_method_is(head, "TRACE"))
        return session_refuse(session, 405, "TRACE could echo the upstream proxy's password");
    if (*session->failure)
        return session_refuse(session, 502, session->failure);
    return send_head(session, request);
}

/* Why the step must not get a response, or NULL. */
static const char *find_fault(const struct session *session, const struct http_head *head)
{
    bool may_hold_secret = session->request.secrets && head->body.state != BODY_DONE;

    if (head->status == 101 && !head_accepts(head, &session->handshake))
        return "switched protocols without the answer to the WebSocket's key";
    if (may_hold_secret && head_is_encoded(head))
        return "compressed its response unasked, so a secret in it could not be masked";
    if (may_hold_secret && head->status == 206)
        return "sent a part of its response, so a secret in it could not be masked";
    return NULL;
}

static enum progress refuse_response(struct session *session, const char *fault, const char *detail)
{
    BUFFER(text, HTTP_HEAD_MAX);

    buffer_format(&text, "%s %s%s", session->name, fault, detail);
    session_notice(session, "%s", buffer_string(&text));
    return session_refuse(session, 502, buffer_string(&text));
}

static const struct masks *masks_of(const struct session *session)
{
    return session->served ? &session->masks : NULL;
}

static enum progress on_response(struct exchange *exchange, const struct http_head *head)
{
    struct session *session = owner(exchange);
    struct round *now = &exchange->now;
    /* No reset crosses the socket to the proxy. A plain client can miss a last chunk instead. */
    bool chunks = head->body.state == BODY_UNTIL_CLOSE && !session->client.tls && !now->is_old;
    const char *fault = find_fault(session, head);
    size_t version = strlen("HTTP/1.1");
    BUFFER(out, (size_t)2 * HTTP_HEAD_MAX);

    if (fault)
        return refuse_response(session, fault, "");
    /* A server that refuses early may take the rest of the body for the next request. */
    now->drops_request |= head->status >= 300 && exchange->request.body.state != BODY_DONE;
    exchange_send_response(exchange, head);
    now->client_closes |= now->server_closes;
    buffer_format(&out, "HTTP/1.%d%.*s\r\n", chunks || !head->is_old,
                  (int)(head->line.length - version), head->line.at + version);
    head_copy_response_fields(head, session->request.secrets != 0, &out);
    if (chunks)
        buffer_add_string(&out, "Transfer-Encoding: chunked\r\n");
    http_end_head(&out, now->upgrades, now->client_closes && now->is_final);
    if (out.full)
        return session_close(session, false);
    if (now->upgrades)
        mask_replace(
            &(struct mask){session->handshake.expected, session->handshake.shown, ACCEPT_LENGTH},
            out.data, out.length, out.length);
    masks_apply(masks_of(session), out.data, out.length, true);
    if (now->is_final || !now->is_old)
        tls_socket_write(&session->client, out.data, out.length);
    if (now->is_final)
        log_request(session, head->status);
    filter_begin(&session->filters[DOWNLOAD], head->body, masks_of(session));
    /* Then a missing end shows. */
    session->filters[DOWNLOAD].is_chunked |= chunks;
    if (now->is_final)
        refresh_note_response(session, head);
    return MOVED;
}

/* A WebSocket goes on as two bodies that last until the close, so that its frames are masked. */
static enum progress on_upgrade(struct exchange *exchange)
{
    struct session *session = owner(exchange);
    const struct http_body endless = {.state = BODY_UNTIL_CLOSE};

    filter_begin(&session->filters[UPLOAD], endless, NULL);
    filter_begin_frames(&session->filters[DOWNLOAD], masks_of(session));
    exchange->request.body = exchange->response.body = endless;
    exchange->request.state = exchange->response.state = FLOW_BODY;
    exchange->now.upgrades = exchange->now.has_peeked = false;
    exchange->now.client_closes = true;
    return MOVED;
}

/* Many clients take a bare close for a body's end. None takes an alert that is not encrypted. */
static enum progress cut_body(struct session *session)
{
    static const char internal_error[] = {21, 3, 3, 0, 2, 2, 80};
    const struct filter *filter = &session->filters[DOWNLOAD];

    if (session->client.tls && session->exchange.response.body.state == BODY_UNTIL_CLOSE &&
        !filter->is_frames)
        buffer_add(&session->client.out, internal_error, sizeof internal_error);
    return session_close(session, false);
}

static enum progress on_end(struct exchange *exchange, enum exchange_end end, const char *why)
{
    struct session *session = owner(exchange);

    switch (end) {
    case END_DONE:
        /* If the server's end was not authenticated, the client's is not either. */
        return session_close(session, !exchange->now.client_closes || !session->server.was_cut);
    case END_CLIENT_LEFT:
        return session_close(session, true);
    case END_NO_RESPONSE:
        /* Clients know this race with an idle server, and whether a request can be repeated. */
        if (exchange->is_reused || session->client.has_ended)
            return session_close(session, true);
        return session_refuse(session, 502, "the server closed the connection without a response");
    case END_BAD_RESPONSE:
        return refuse_response(session, "sent a malformed response: ", why);
    case END_CUT_RESPONSE:
        return cut_body(session);
    case END_UNASKED_UPGRADE:
        return refuse_response(session, "switched to a protocol that nobody asked for", "");
    case END_BAD_REQUEST_BODY:
        return session_refuse(session, 400,
                              "the request's body is cut short, is badly chunked, or has a "
                              "trailer that frames or routes it");
    case END_BAD_REQUEST:
        return session_deny(session, end, session->name, why, "");
    default:
        return session_refuse(session, end, why);
    }
}

const struct exchange_ops session_http_ops = {
    peek, consume, forward, flush, half_close, on_request, on_response, on_upgrade, on_end, NULL};
