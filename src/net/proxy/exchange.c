#include "net/proxy/exchange.h"

#include "net/proxy/exchange_state.h"
#include "net/proxy/refusal.h"
#include "net/proxy/tally.h"
#include "util/arena.h"
#include "util/fd.h"

#include <stdlib.h>

enum {
    ROUNDS = 8, /* before other connections get their turn */
    OUT_MAX = 2 * EXCHANGE_HEAD_MAX,
};

static LIST_HEAD(, exchange) exchanges;

int exchange_take(struct exchange *exchange, struct watch *watch)
{
    loop_watch(exchange->loop, watch, 0);
    return fd_take(&watch->fd);
}

void exchange_drop_server(struct exchange *exchange)
{
    tally_end(exchange->server.fd);
    loop_close_watch(exchange->loop, &exchange->server);
    free(exchange->login);
    exchange->login = NULL;
    exchange->is_chained = exchange->is_reused = false;
}

enum step exchange_release(struct exchange *exchange)
{
    exchange_drop_server(exchange);
    loop_close_watch(exchange->loop, &exchange->client);
    loop_cancel(&exchange->timer);
    buffer_free(&exchange->request.head);
    buffer_free(&exchange->request.out);
    buffer_free(&exchange->response.head);
    buffer_free(&exchange->response.out);
    LIST_REMOVE(exchange, link);
    free(exchange);
    return GONE;
}

enum step exchange_reset(struct exchange *exchange)
{
    socket_abort_on_close(exchange->client.fd);
    socket_abort_on_close(exchange->server.fd);
    return exchange_release(exchange);
}

enum step exchange_hang_up(struct exchange *exchange)
{
    socket_linger(exchange->loop, exchange_take(exchange, &exchange->client));
    return exchange_release(exchange);
}

enum step exchange_refuse(struct exchange *exchange, int status, const char *text)
{
    if (exchange->is_tunnel || exchange->now.is_final)
        return exchange_reset(exchange);
    refusal_send(exchange->loop, exchange_take(exchange, &exchange->client), exchange->now.is_head,
                 status, text);
    return exchange_release(exchange);
}

enum step exchange_hold(struct exchange *exchange, int asked)
{
    exchange->now.is_held = true;
    return asked < 0 ? exchange_refuse(exchange, 503, TOO_MANY_QUESTIONS) : WAITS;
}

void flow_add_fields(struct flow *flow, const struct http_head *head, bool upgrades, bool closes)
{
    http_copy_fields(head, &flow->out);
    buffer_format(&flow->out, "Connection: %s\r\n\r\n",
                  upgrades ? "Upgrade"
                  : closes ? "close"
                           : "keep-alive");
}

enum stream_result flow_carry(struct flow *flow, int from, int to, enum direction direction)
{
    enum stream_result result = STREAM_MOVED;

    if (flow->out.length)
        result = stream_flush(&flow->out, from, to, direction);
    else if (flow->body.state != BODY_DONE)
        result = stream_copy(from, to, &flow->body, direction);
    flow->is_blocked = result == STREAM_BLOCKED;
    if (!flow->out.length && flow->body.state == BODY_DONE)
        flow->state = FLOW_SENT;
    return result;
}

/* With `has_more`, room to write serves as the loop's cue to come back. */
static int await(struct exchange *exchange, bool has_more)
{
    const struct flow *request = &exchange->request, *response = &exchange->response;
    bool reads_client =
        request->state == FLOW_SENT ? !exchange->now.has_peeked : !request->is_blocked;
    bool reads_server =
        !response->is_blocked && !(exchange->now.switches && response->state == FLOW_SENT);
    uint32_t client =
        (reads_client ? EPOLLIN : 0) | (response->is_blocked || has_more ? EPOLLOUT : 0);
    uint32_t server =
        (reads_server ? EPOLLIN : 0) | (request->is_blocked || has_more ? EPOLLOUT : 0);

    if (exchange->now.is_held)
        client = server = 0;
    if (loop_watch(exchange->loop, &exchange->client, client) < 0)
        return -1;
    return loop_watch(exchange->loop, &exchange->server, exchange->server.fd < 0 ? 0 : server);
}

void exchange_advance(struct exchange *exchange)
{
    bool moved = true;

    for (int i = 0; i < ROUNDS && moved && !exchange->now.is_held; i++) {
        enum step response = exchange_step_response(exchange);
        if (response == GONE)
            return;
        enum step request = exchange->now.is_held ? WAITS : exchange_step_request(exchange);
        if (request == GONE)
            return;
        moved = response == MOVED || request == MOVED;
    }
    if (await(exchange, moved) < 0)
        exchange_reset(exchange);
}

static void on_client(struct watch *watch, uint32_t events)
{
    (void)events;
    exchange_advance(OWNER_OF(watch, struct exchange, client));
}

static void on_server(struct watch *watch, uint32_t events)
{
    (void)events;
    exchange_advance(OWNER_OF(watch, struct exchange, server));
}

static void start(struct loop *loop, int client, int server, const struct target *target,
                  const char *bytes, size_t length)
{
    const struct flow flow = {.head.limit = EXCHANGE_HEAD_MAX, .out.limit = OUT_MAX};
    struct exchange *exchange = malloc(sizeof *exchange);

    if (!exchange) {
        fd_close(&client);
        stream_reset(server);
        return;
    }
    *exchange = (struct exchange){
        .loop = loop,
        .client = {.fd = client, .ready = on_client},
        .server = {.fd = server, .ready = on_server},
        .target = *target,
        .is_tunnel = server >= 0,
        .already_sent = server >= 0 ? length : 0,
        .request = flow,
        .response = flow,
    };
    LIST_INSERT_HEAD(&exchanges, exchange, link);
    exchange_await_request(exchange);
    buffer_add(&exchange->request.head, bytes, length);
    socket_nodelay(client);
    /* Before a look at the server, which may have said all it has to say already. */
    if (exchange_step_request(exchange) != GONE)
        exchange_advance(exchange);
}

void exchange_forward(struct loop *loop, int client, const char *head, size_t length)
{
    start(loop, client, -1, &(struct target){0}, head, length);
}

void exchange_inspect(struct loop *loop, int client, int server, const struct target *target,
                      const char *start_of_head, size_t length)
{
    socket_nodelay(server);
    start(loop, client, server, target, start_of_head, length);
}

bool exchange_has_bytes_waiting(void)
{
    for (struct exchange *exchange = LIST_FIRST(&exchanges); exchange;
         exchange = LIST_NEXT(exchange, link))
        if (exchange->now.is_held || exchange->request.state == FLOW_BODY ||
            socket_has_unread(exchange->client.fd) || socket_has_unsent(exchange->server.fd))
            return true;
    return false;
}
