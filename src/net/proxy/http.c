/*
 * HTTP/1 in the proxy, on the loop of net/exchange.h. A client of the proxy's port sends CONNECT,
 * and gets a tunnel; or whole URLs, each of which is rewritten for its server. Inside a tunnel,
 * requests pass unchanged, but each must name the tunnel's host. A body is never buffered: bytes
 * are peeked at, and leave their socket only once the other side has taken them.
 */
#include "net/exchange.h"
#include "net/parse/socks.h"
#include "net/proxy/proxy.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

enum {
    ROUNDS = 8, /* before other connections get their turn */
};

struct connection {
    struct exchange exchange;
    LIST_ENTRY(connection) link;
    struct watch client, server;
    struct buffer out[DIRECTIONS]; /* a head that is still to be sent */
    struct asker asker;
    struct turn turn;
    struct target target;
    size_t already_sent; /* of the first head in a tunnel */
    bool is_chained;     /* the server is an upstream proxy */
    char *login;         /* for it, or NULL */
    bool was_reset;      /* by the server, as a write found; a read then sees a plain end */
};

static LIST_HEAD(, connection) connections;
static char scratch[131072];

static struct connection *owner(struct exchange *exchange)
{
    return OWNER_OF(exchange, struct connection, exchange);
}

static int source(const struct connection *self, enum direction direction)
{
    return direction == UPLOAD ? self->client.fd : self->server.fd;
}

static enum io peek(struct exchange *exchange, enum direction direction, char **bytes,
                    size_t *length)
{
    struct connection *self = owner(exchange);

    if (source(self, direction) < 0)
        return IO_WOULD_BLOCK;
    ssize_t got = recv(source(self, direction), scratch,
                       *length < sizeof scratch ? *length : sizeof scratch, MSG_PEEK);
    if (got < 0)
        return errno == EAGAIN ? IO_WOULD_BLOCK : IO_BROKEN;
    if (got == 0)
        return direction == DOWNLOAD && self->was_reset ? IO_BROKEN : IO_CLOSED;
    *bytes = scratch;
    *length = got;
    return IO_OK;
}

static void consume(struct exchange *exchange, enum direction direction, size_t length)
{
    recv(source(owner(exchange), direction), scratch, length, MSG_TRUNC);
}

static enum io forward(struct exchange *exchange, enum direction direction, char *bytes,
                       size_t *length)
{
    struct connection *self = owner(exchange);
    int from = source(self, direction), to = source(self, !direction);
    ssize_t sent = *length ? budget_send(direction, from, to, bytes, *length) : 0;

    self->was_reset |= sent < 0 && errno == ECONNRESET;
    if (sent < 0)
        return errno == EAGAIN ? IO_WOULD_BLOCK : IO_CLOSED;
    *length = sent;
    return IO_OK;
}

static enum io flush(struct exchange *exchange, enum direction direction)
{
    struct buffer *out = &owner(exchange)->out[direction];
    enum io io = IO_OK;

    for (size_t length; io == IO_OK && (length = out->length);)
        if ((io = forward(exchange, direction, out->data, &length)) == IO_OK)
            buffer_consume(out, length);
    if (io != IO_WOULD_BLOCK)
        buffer_free(out);
    return io;
}

static void half_close(struct exchange *exchange)
{
    shutdown(owner(exchange)->server.fd, SHUT_WR);
}

static int take(struct watch *socket)
{
    loop_watch(&proxy_loop, socket, 0);
    return fd_take(&socket->fd);
}

static void drop_server(struct exchange *exchange)
{
    struct connection *self = owner(exchange);

    connection_drop(&self->server);
    free(self->login);
    self->login = NULL;
    self->is_chained = self->was_reset = exchange->is_reused = false;
}

static enum progress release(struct connection *self)
{
    drop_server(&self->exchange);
    loop_close_watch(&proxy_loop, &self->client);
    exchange_close(&self->exchange);
    buffer_free(&self->out[UPLOAD]);
    buffer_free(&self->out[DOWNLOAD]);
    LIST_REMOVE(self, link);
    free(self);
    return GONE;
}

static enum progress reset(struct connection *self)
{
    socket_abort_on_close(self->client.fd);
    socket_abort_on_close(self->server.fd);
    return release(self);
}

static enum progress hang_up(struct connection *self)
{
    socket_linger(&proxy_loop, take(&self->client));
    return release(self);
}

void http_refuse(int client, bool is_head, int status, const char *text)
{
    BUFFER(response, PROXY_HEAD_MAX);

    http_format_refusal(&response, is_head, status, text);
    send(client, buffer_string(&response), response.length, MSG_NOSIGNAL);
    socket_linger(&proxy_loop, client);
}

/* In a tunnel, or once a response has begun, no words of the proxy's fit in. */
static enum progress refuse(struct connection *self, int status, const char *text)
{
    if (self->exchange.is_verbatim || self->exchange.now.is_final)
        return reset(self);
    http_refuse(take(&self->client), self->exchange.now.is_head, status, text);
    return release(self);
}

/* Takes what an ask_ call returned. */
static enum progress await_answer(struct connection *self, int asked)
{
    self->exchange.is_paused = true;
    return asked < 0 ? refuse(self, 503, TOO_MANY_QUESTIONS) : WAITS;
}

/* With `has_more`, room to write serves as the loop's cue to come back. */
static int watch_sockets(struct connection *self, bool has_more)
{
    const struct exchange *exchange = &self->exchange;
    const struct flow *request = &exchange->request, *response = &exchange->response;
    bool reads_client =
        request->state == FLOW_SENT ? !exchange->now.has_peeked : !request->is_blocked;
    bool reads_server =
        !response->is_blocked && !(exchange->now.upgrades && response->state == FLOW_SENT);
    uint32_t client =
        (reads_client ? EPOLLIN : 0) | (response->is_blocked || has_more ? EPOLLOUT : 0);
    uint32_t server =
        (reads_server ? EPOLLIN : 0) | (request->is_blocked || has_more ? EPOLLOUT : 0);

    if (exchange->is_paused)
        client = server = 0;
    if (loop_watch(&proxy_loop, &self->client, client) < 0)
        return -1;
    return loop_watch(&proxy_loop, &self->server, self->server.fd < 0 ? 0 : server);
}

/* Goes on from what the last step returned. May free the connection. */
static void advance(struct connection *self, enum progress progress)
{
    for (int i = 0; i < ROUNDS && progress == MOVED; i++)
        progress = exchange_step(&self->exchange);
    if (progress != GONE && watch_sockets(self, progress == MOVED) < 0)
        reset(self);
}

static void rewrite_request(struct connection *self, const struct http_request *request)
{
    const struct http_head *head = &request->head;
    struct buffer *out = &self->out[UPLOAD];
    char host[HOST_TEXT_SIZE];

    target_format(&self->target, host);
    if (self->target.port == 80)
        *strrchr(host, ':') = '\0';
    http_copy_request_line(request, self->is_chained ? host : NULL, out);
    /* The client's own spelling, which a signature may cover. */
    if (head->host.at)
        buffer_format(out, "Host: %.*s\r\n", (int)head->host.length, head->host.at);
    else
        buffer_format(out, "Host: %s\r\n", host);
    if (self->login)
        buffer_format(out, "Proxy-Authorization: Basic %s\r\n", self->login);
    http_copy_fields(head, "", out);
    http_end_head(out, head->upgrades, head->closes);
}

/* The request has passed, and its server is there. */
static enum progress send_request(struct connection *self)
{
    const struct buffer *head = &self->exchange.request.head;
    struct http_request request;
    struct error error;

    if (exchange_parse_request(&self->exchange, &request, &error) <= 0)
        return reset(self);
    if (self->login && request.head.method.length == 5 &&
        strncasecmp(request.head.method.at, "TRACE", 5) == 0)
        return refuse(self, 405, "TRACE could echo the upstream proxy's password");
    if (self->exchange.is_verbatim)
        buffer_add(&self->out[UPLOAD], head->data + self->already_sent,
                   head->length - self->already_sent);
    else
        rewrite_request(self, &request);
    self->already_sent = 0;
    exchange_send_request(&self->exchange);
    return self->out[UPLOAD].full ? reset(self) : MOVED;
}

static void on_turn(struct turn *turn)
{
    struct connection *self = OWNER_OF(turn, struct connection, turn);
    bool has_left = self->exchange.is_proxy && recv(self->server.fd, scratch, 1, MSG_PEEK) >= 0;

    self->exchange.is_paused = false;
    /* The loop then reads the head again, and the server is dialled again. */
    if (has_left)
        drop_server(&self->exchange);
    advance(self, has_left ? MOVED : send_request(self));
}

static enum progress send_in_turn(struct connection *self)
{
    /* The first request had its turn when its server was dialled. */
    self->exchange.is_paused = self->exchange.is_reused && !budget_take_turn(&self->turn);
    return self->exchange.is_paused ? WAITS : send_request(self);
}

static enum progress use_answer(struct connection *self, const struct answer *answer, int server)
{
    static const char established[] = "HTTP/1.1 200 Connection established\r\n\r\n";

    if (self->exchange.is_verbatim)
        return answer->type == ANSWER_ALLOWED ? send_in_turn(self) : reset(self);
    if (server < 0 && answer->type == ANSWER_CONNECTED)
        return refuse(self, 503, OUT_OF_DESCRIPTORS);
    if (answer->type == ANSWER_DENIED)
        return refuse(self, 403, answer->text);
    if (server < 0)
        return refuse(self, answer->type == ANSWER_TIMED_OUT ? 504 : 502, answer->text);
    if (self->exchange.now.is_connect) {
        /* It fits the socket. If the client has left, the tunnel finds that out. */
        send(self->client.fd, established, sizeof established - 1, MSG_NOSIGNAL);
        tunnel_start(take(&self->client), server, &self->target);
        return release(self);
    }
    socket_nodelay(self->client.fd);
    socket_nodelay(self->server.fd = server);
    self->is_chained = answer->type == ANSWER_CHAINED;
    if (self->is_chained && *answer->text && !(self->login = strdup(answer->text)))
        return reset(self);
    return send_request(self);
}

static void on_answer(struct asker *asker, const struct answer *answer, int server)
{
    struct connection *self = OWNER_OF(asker, struct connection, asker);

    self->exchange.is_paused = false;
    advance(self, use_answer(self, answer, server));
}

static enum progress on_proxy_request(struct connection *self, struct http_request *request)
{
    if (!request->is_plain && !request->is_connect)
        return refuse(self, 501,
                      "only an http:// URL can be asked for whole; for another, ask for a tunnel "
                      "with CONNECT");
    dns_stub_restore_name(&request->target);
    /* The decision on this target stands: new rules against it would have cut the server off. */
    if (request->is_plain && self->server.fd >= 0 &&
        target_same_host(&request->target, &self->target) &&
        request->target.port == self->target.port)
        return send_in_turn(self);
    drop_server(&self->exchange);
    self->target = request->target;
    enum question_type type = request->is_connect ? QUESTION_DIAL : QUESTION_FORWARD;
    return await_answer(self, ask_supervisor(&self->asker, type, &self->target));
}

/* With `named` NULL the supervisor refuses, and records why. */
static enum progress ask_about(struct connection *self, const struct target *named)
{
    return await_answer(self, ask_about_name(&self->asker, QUESTION_HTTP_NAME, self->server.fd,
                                             &self->target, named));
}

static enum progress on_request(struct exchange *exchange, struct http_request *request)
{
    struct connection *self = owner(exchange);
    const struct http_text *host = &request->head.host;
    struct target named = request->target.port ? request->target : self->target;
    struct error error;

    if (exchange->is_proxy)
        return on_proxy_request(self, request);
    if (host->length && target_parse(host->at, host->length, 80, &named, &error) < 0)
        return ask_about(self, NULL);
    if (request->target.port && !target_same_host(&named, &request->target))
        return ask_about(self, NULL);
    dns_stub_restore_name(&named);
    if (!target_same_host(&named, &self->target))
        return ask_about(self, &named);
    /* Many servers say 200 to any method, and then read on. The check would end there. */
    if (request->is_connect && *self->target.name)
        return ask_about(self, NULL);
    return send_in_turn(self);
}

static enum progress on_response(struct exchange *exchange, const struct http_head *head)
{
    struct connection *self = owner(exchange);
    const struct round *now = &exchange->now;
    struct buffer *out = &self->out[DOWNLOAD];

    /* An upstream's own error page may quote the request, and so the password. */
    if (self->is_chained && (head->status == 407 || head->is_from_proxy))
        return await_answer(self, ask_why_refused(&self->asker, QUESTION_FORWARD_REFUSED,
                                                  &self->target, head->status));
    exchange_send_response(exchange, head);
    if (exchange->is_verbatim) {
        buffer_add(out, exchange->response.head.data, exchange->response.head.length);
    } else if (now->is_final || !now->is_old) {
        buffer_format(out, "%.*s\r\n", (int)head->line.length, head->line.at);
        http_copy_fields(head, "", out);
        http_end_head(out, now->upgrades, now->client_closes && now->is_final);
    }
    return out->full ? reset(self) : MOVED;
}

static enum progress on_upgrade(struct exchange *exchange)
{
    struct connection *self = owner(exchange);

    relay_start(&self->client, &self->server);
    return release(self);
}

static enum progress on_bad_request(struct connection *self, int status, const char *why)
{
    const struct buffer *head = &self->exchange.request.head;

    if (self->exchange.is_verbatim)
        return ask_about(self, NULL);
    bool is_first = head->limit == PROXY_HEAD_MAX && !head->length;
    if (!is_first || recv(self->client.fd, scratch, 1, MSG_PEEK) != 1 || *scratch != SOCKS_VERSION)
        return refuse(self, status, why);
    socks_serve(take(&self->client));
    return release(self);
}

static enum progress on_end(struct exchange *exchange, enum exchange_end end, const char *why)
{
    static const struct http_head opaque = {.status = 200, .body.state = BODY_UNTIL_CLOSE};
    struct connection *self = owner(exchange);
    struct buffer *head = &exchange->response.head;
    struct error error;

    switch (end) {
    case END_DONE:
        return hang_up(self);
    case END_CLIENT_LEFT:
        /* Some servers would take a clean end for the end of the head that they have in part. */
        return self->already_sent ? reset(self) : release(self);
    case END_NO_RESPONSE:
        if (!exchange->is_reused && !exchange->is_verbatim)
            return refuse(self, 502, "the server closed the connection without a response");
        /* Clients know this race with an idle server, and whether a request can be repeated. */
        forward(exchange, DOWNLOAD, head->data, &head->length);
        return hang_up(self);
    case END_BAD_RESPONSE:
        /* The client may make sense of it. No further request gets through. */
        if (exchange->is_verbatim && !head->full)
            return on_response(exchange, &opaque);
        error_set(&error, "the server's response is malformed: %s", why);
        return refuse(self, 502, error.text);
    case END_CUT_RESPONSE:
        /* A framed body shows by itself that it is short. */
        return exchange->response.body.state == BODY_UNTIL_CLOSE ? reset(self) : hang_up(self);
    case END_UNASKED_UPGRADE:
        return refuse(self, 502, "the server switched protocols, though nobody asked it to");
    case END_BAD_REQUEST_BODY:
        return refuse(self, 400, "the request's body is cut short, or badly chunked");
    default:
        return on_bad_request(self, end, why);
    }
}

static void on_client(struct watch *watch, uint32_t events)
{
    (void)events;
    advance(OWNER_OF(watch, struct connection, client), MOVED);
}

static void on_server(struct watch *watch, uint32_t events)
{
    (void)events;
    advance(OWNER_OF(watch, struct connection, server), MOVED);
}

static void on_head_late(struct timer *timer)
{
    refuse(OWNER_OF(timer, struct connection, exchange.timer), 408,
           "the request's head came too slowly");
}

static struct connection *open_connection(int client, int server)
{
    static const struct exchange_ops ops = {peek,       consume,    forward,     flush,
                                            half_close, on_request, on_response, on_upgrade,
                                            on_end,     drop_server};
    struct connection *self = malloc(sizeof *self);

    if (!self) {
        fd_close(&client);
        connection_reset(&(struct watch){.fd = server});
        return NULL;
    }
    *self = (struct connection){
        .exchange = {.timer.expired = on_head_late,
                     .is_proxy = server < 0,
                     .is_verbatim = server >= 0},
        .client = {.fd = client, .ready = on_client},
        .server = {.fd = server, .ready = on_server},
        .out = {{.limit = (size_t)2 * HTTP_HEAD_MAX}, {.limit = (size_t)2 * HTTP_HEAD_MAX}},
        .asker.answered = on_answer,
        .turn.came = on_turn,
    };
    exchange_open(&self->exchange, &ops, &proxy_loop);
    LIST_INSERT_HEAD(&connections, self, link);
    return self;
}

void http_serve(int client)
{
    struct connection *self = open_connection(client, -1);

    if (!self)
        return;
    self->exchange.request.head.limit = PROXY_HEAD_MAX;
    loop_after(&proxy_loop, &self->exchange.timer, HEAD_TIMEOUT_MS);
    advance(self, MOVED);
}

void http_inspect(int client, int server, const struct target *target, const char *start_of_head,
                  size_t length)
{
    struct connection *self = open_connection(client, server);

    if (!self)
        return;
    self->target = *target;
    self->already_sent = length;
    buffer_add(&self->exchange.request.head, start_of_head, length);
    socket_nodelay(client);
    socket_nodelay(server);
    /* Before a look at the server, which may have said all it has to say already. */
    advance(self, exchange_step_request(&self->exchange));
}

bool http_has_bytes_waiting(void)
{
    queue_each (self, &connections) {
        const struct exchange *exchange = &self->exchange;
        bool awaits_tunnel = exchange->is_proxy && exchange->now.is_connect;
        if ((exchange->is_paused && !awaits_tunnel) || exchange->request.state == FLOW_BODY ||
            socket_has_unread(self->client.fd) || socket_has_unsent(self->server.fd))
            return true;
    }
    return false;
}
