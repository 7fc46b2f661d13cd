/* An exchange's requests: each is read, checked, given a server and its turn, and then sent. */
#include "net/proxy/dns_stub.h"
#include "net/proxy/exchange_state.h"
#include "net/proxy/ledger.h"
#include "net/proxy/refusal.h"
#include "net/proxy/tunnel.h"
#include "util/arena.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>

enum {
    HEAD_MS = 10000,
};

static int parse_request(const struct exchange *exchange, struct http_request *request,
                         struct error *error)
{
    const struct buffer *head = &exchange->request.head;

    error_set(error, "the request's head is longer than 64 KiB");
    return (exchange->is_tunnel ? http_origin_request_parse : http_request_parse)(
        buffer_string(head), head->length, request, error);
}

static void rewrite_request(struct exchange *exchange, const struct http_request *request)
{
    const struct http_head *head = &request->head;
    struct buffer *out = &exchange->request.out;
    char host[HOST_TEXT_SIZE];

    target_format(&exchange->target, host);
    if (exchange->target.port == 80)
        *strrchr(host, ':') = '\0';
    http_copy_request_line(request, exchange->is_chained ? host : NULL, out);
    /* The client's own spelling, which a signature may cover. */
    if (head->host.at)
        buffer_format(out, "Host: %.*s\r\n", (int)head->host.length, head->host.at);
    else
        buffer_format(out, "Host: %s\r\n", host);
    if (exchange->login)
        buffer_format(out, "Proxy-Authorization: Basic %s\r\n", exchange->login);
    flow_add_fields(&exchange->request, head, head->upgrades, head->closes);
}

/* The request has passed, and its server is there. */
static enum step begin_request(struct exchange *exchange)
{
    struct flow *flow = &exchange->request;
    struct http_request request;
    struct error error;

    if (parse_request(exchange, &request, &error) <= 0)
        return exchange_reset(exchange);
    if (exchange->login && request.head.method.length == 5 &&
        strncasecmp(request.head.method.at, "TRACE", 5) == 0)
        return exchange_refuse(exchange, 405, "TRACE could echo the upstream proxy's password");
    if (exchange->is_tunnel)
        buffer_add(&flow->out, flow->head.data + exchange->already_sent,
                   flow->head.length - exchange->already_sent);
    else
        rewrite_request(exchange, &request);
    exchange->already_sent = 0;
    exchange->now = (struct round){
        .is_head = http_method_is(&request.head, "HEAD"),
        .is_connect = request.is_connect,
        .is_old = request.head.is_old,
        .may_upgrade = request.head.upgrades,
        .client_closes = request.head.closes && !exchange->is_tunnel,
    };
    flow->body = request.head.body;
    flow->state = FLOW_BODY;
    buffer_free(&flow->head);
    exchange->response.state = FLOW_HEAD;
    return flow->out.full ? exchange_reset(exchange) : MOVED;
}

static void on_turn(struct turn *turn)
{
    struct exchange *exchange = OWNER_OF(turn, struct exchange, turn);

    exchange->now.is_held = false;
    /* A server that has closed meanwhile is dialled again, once the head is read again. */
    if (!exchange->is_tunnel && (recv(exchange->server.fd, &(char){0}, 1, MSG_PEEK) >= 0))
        exchange_drop_server(exchange);
    else if (begin_request(exchange) == GONE)
        return;
    exchange_advance(exchange);
}

static enum step take_turn(struct exchange *exchange)
{
    /* The first request had its turn when its server was dialled. */
    if (exchange->is_reused && !budget_take_turn(&exchange->turn))
        return exchange_hold(exchange, 0);
    return begin_request(exchange);
}

static enum step use_server(struct exchange *exchange, const struct answer *answer, int server)
{
    if (exchange->now.is_connect) {
        tunnel_accept(exchange->loop, exchange_take(exchange, &exchange->client), server,
                      &exchange->target);
        return exchange_release(exchange);
    }
    socket_nodelay(server);
    exchange->server.fd = server;
    exchange->is_chained = answer->type == ANSWER_CHAINED;
    if (exchange->is_chained && *answer->text && !(exchange->login = strdup(answer->text)))
        return exchange_reset(exchange);
    return begin_request(exchange);
}

static void on_answer(struct asker *asker, const struct answer *answer, int server)
{
    struct exchange *exchange = OWNER_OF(asker, struct exchange, asker);
    enum step step;

    exchange->now.is_held = false;
    if (exchange->is_tunnel) {
        step = answer->type == ANSWER_ALLOWED ? take_turn(exchange) : exchange_reset(exchange);
    } else if (server >= 0) {
        step = use_server(exchange, answer, server);
    } else {
        refusal_explain(exchange->loop, exchange_take(exchange, &exchange->client),
                        exchange->now.is_head, answer);
        step = exchange_release(exchange);
    }
    if (step != GONE)
        exchange_advance(exchange);
}

static enum step ask_about(struct exchange *exchange, const struct target *named)
{
    ledger_note_name(exchange->server.fd, named);
    return exchange_hold(
        exchange, ask_about_name(&exchange->asker, QUESTION_HTTP_NAME, &exchange->target, named));
}

static enum step check_in_tunnel(struct exchange *exchange, const struct http_request *request)
{
    const struct http_text *host = &request->head.host;
    struct target named = request->target.port ? request->target : exchange->target;
    struct error error;

    if (host->length && target_parse(host->at, host->length, 80, &named, &error) < 0)
        return ask_about(exchange, NULL);
    if (request->target.port && !target_same_host(&named, &request->target))
        return ask_about(exchange, NULL);
    dns_stub_restore_name(&named);
    if (!target_same_host(&named, &exchange->target))
        return ask_about(exchange, &named);
    /* Many servers say 200 to any method, and then read on. The check would end there. */
    if (request->is_connect && *exchange->target.name)
        return ask_about(exchange, NULL);
    return take_turn(exchange);
}

static enum step check_request(struct exchange *exchange)
{
    struct http_request request;
    struct error error;
    int whole = parse_request(exchange, &request, &error);

    loop_cancel(&exchange->timer);
    if (exchange->is_tunnel)
        return whole > 0 ? check_in_tunnel(exchange, &request) : ask_about(exchange, NULL);
    if (whole <= 0)
        return exchange_refuse(exchange, whole ? 400 : 431, error.text);
    exchange->now.is_head = http_method_is(&request.head, "HEAD");
    if (!request.is_plain && !request.is_connect)
        return exchange_refuse(
            exchange, 501,
            "only an http:// URL can be asked for whole; for another, ask for a tunnel "
            "with CONNECT");
    dns_stub_restore_name(&request.target);
    /* The decision on this target still stands: new rules against it would have cut the server off.
     */
    if (request.is_plain && exchange->server.fd >= 0 &&
        target_same_host(&request.target, &exchange->target) &&
        request.target.port == exchange->target.port)
        return take_turn(exchange);
    exchange_drop_server(exchange);
    exchange->target = request.target;
    exchange->now.is_connect = request.is_connect;
    return exchange_hold(exchange,
                         ask_supervisor(&exchange->asker,
                                        request.is_connect ? QUESTION_DIAL : QUESTION_FORWARD,
                                        &request.target));
}

static enum step read_request(struct exchange *exchange)
{
    struct buffer *head = &exchange->request.head;
    enum stream_result result = stream_read_head(exchange->client.fd, head);

    if (result == STREAM_MOVED)
        return check_request(exchange);
    /* Some servers would take a clean end for the end of the head that they have in part. */
    if (result != STREAM_DRY)
        return exchange->already_sent ? exchange_reset(exchange) : exchange_release(exchange);
    if (head->length && !exchange->timer.later)
        loop_after(exchange->loop, &exchange->timer, HEAD_MS);
    return WAITS;
}

static enum step send_request(struct exchange *exchange)
{
    int server = exchange->now.server_deaf ? -1 : exchange->server.fd;

    switch (flow_carry(&exchange->request, exchange->client.fd, server, UPLOAD)) {
    case STREAM_MOVED:
        return MOVED;
    case STREAM_REFUSED:
        exchange->now.was_reset = errno == ECONNRESET;
        /* It may have said why before it closed. */
        exchange->now.server_deaf = exchange->now.server_closes = true;
        buffer_free(&exchange->request.out);
        return MOVED;
    case STREAM_ENDED:
    case STREAM_BROKEN:
        return exchange->response.state == FLOW_SENT
                   ? exchange_hang_up(exchange)
                   : exchange_refuse(exchange, 400,
                                     "the request's body is cut short, or badly chunked");
    default:
        return WAITS;
    }
}

/* A server must learn that its client has left, or it would work and stream for nobody. */
static enum step notice_departure(struct exchange *exchange)
{
    ssize_t got = recv(exchange->client.fd, &(char){0}, 1, MSG_PEEK);

    if (got < 0 && errno == EAGAIN)
        return WAITS;
    exchange->now.has_peeked = true;
    if (got <= 0)
        shutdown(exchange->server.fd, SHUT_WR);
    return WAITS;
}

enum step exchange_step_request(struct exchange *exchange)
{
    if (exchange->request.state == FLOW_HEAD)
        return read_request(exchange);
    if (exchange->request.state == FLOW_BODY)
        return send_request(exchange);
    return exchange->now.has_peeked ? WAITS : notice_departure(exchange);
}

static void on_head_late(struct timer *timer)
{
    exchange_refuse(OWNER_OF(timer, struct exchange, timer), 408,
                    "the request's head came too slowly");
}

void exchange_await_request(struct exchange *exchange)
{
    exchange->timer.expired = on_head_late;
    exchange->asker.answered = on_answer;
    exchange->turn.came = on_turn;
    exchange->request.state = FLOW_HEAD;
}
