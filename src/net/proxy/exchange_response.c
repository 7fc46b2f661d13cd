/* An exchange's responses, and what becomes of the connections after each. */
#include "net/proxy/exchange_state.h"
#include "net/proxy/relay.h"

#include <errno.h>
#include <sys/socket.h>

static enum step begin_response(struct exchange *exchange, const struct http_head *head)
{
    struct flow *flow = &exchange->response;
    struct round *now = &exchange->now;

    now->switches = head->status == 101 || (now->is_connect && head->status / 100 == 2);
    now->is_final = head->status >= 200 || now->switches;
    flow->body = now->switches ? (struct http_body){0} : head->body;
    now->client_closes |= flow->body.state == BODY_UNTIL_CLOSE;
    now->server_closes |= head->closes && now->is_final;
    /* A client that holds its body back would otherwise send its next request in the body's place.
     */
    now->client_closes |=
        now->server_closes && !exchange->is_tunnel && exchange->request.body.state != BODY_DONE;
    if (exchange->is_tunnel) {
        buffer_add(&flow->out, flow->head.data, flow->head.length);
    } else if (now->is_final || !now->is_old) {
        buffer_format(&flow->out, "%.*s\r\n", (int)head->line.length, head->line.at);
        flow_add_fields(flow, head, now->switches, now->client_closes && now->is_final);
    }
    buffer_free(&flow->head);
    flow->state = FLOW_BODY;
    return flow->out.full ? exchange_reset(exchange) : MOVED;
}

static enum step check_response(struct exchange *exchange)
{
    const struct buffer *bytes = &exchange->response.head;
    struct http_head head;
    struct error error;

    error_set(&error, "its head is longer than 64 KiB");
    if (http_response_parse(buffer_string(bytes), bytes->length, exchange->now.is_head, &head,
                            &error) <= 0) {
        error_prefix(&error, "the server's response is malformed: ");
        if (!exchange->is_tunnel || bytes->full)
            return exchange_refuse(exchange, 502, error.text);
        /* The client may make sense of it. No further request gets through. */
        head = (struct http_head){.status = 200, .body.state = BODY_UNTIL_CLOSE};
    }
    if (head.status == 101 && !exchange->now.may_upgrade)
        return exchange_refuse(exchange, 502,
                               "the server switched protocols, though nobody asked it to");
    /* An upstream's own error page may quote the request, and so the password. */
    if (exchange->is_chained && (head.status == 407 || head.is_from_proxy))
        return exchange_hold(exchange, ask_why_refused(&exchange->asker, QUESTION_FORWARD_REFUSED,
                                                       &exchange->target, head.status));
    return begin_response(exchange, &head);
}

static enum step read_response(struct exchange *exchange)
{
    enum stream_result result = stream_read_head(exchange->server.fd, &exchange->response.head);

    if (result == STREAM_MOVED)
        return check_response(exchange);
    if (result == STREAM_DRY)
        return WAITS;
    /* Clients know this race with an idle server, and whether their request can be repeated. */
    if (exchange->is_reused || exchange->is_tunnel) {
        stream_flush(&exchange->response.head, exchange->server.fd, exchange->client.fd, DOWNLOAD);
        return exchange_hang_up(exchange);
    }
    return exchange_refuse(exchange, 502, "the server closed the connection without a response");
}

static enum step send_response(struct exchange *exchange)
{
    struct flow *flow = &exchange->response;
    enum stream_result result =
        flow_carry(flow, exchange->server.fd, exchange->client.fd, DOWNLOAD);

    switch (result == STREAM_ENDED && exchange->now.was_reset ? STREAM_BROKEN : result) {
    case STREAM_MOVED:
        if (flow->state == FLOW_SENT && !exchange->now.is_final)
            flow->state = FLOW_HEAD;
        return MOVED;
    case STREAM_ENDED:
        return exchange_hang_up(exchange);
    case STREAM_BROKEN:
        /* A framed body shows by itself that it is short. */
        return flow->body.state == BODY_UNTIL_CLOSE ? exchange_reset(exchange)
                                                    : exchange_hang_up(exchange);
    case STREAM_REFUSED:
        return exchange_release(exchange);
    default:
        return WAITS;
    }
}

/* Between responses, whatever a server does means that it is leaving. */
static enum step watch_idle_server(struct exchange *exchange)
{
    if (exchange->server.fd < 0 ||
        (recv(exchange->server.fd, &(char){0}, 1, MSG_PEEK) < 0 && errno == EAGAIN))
        return WAITS;
    if (exchange->is_tunnel || exchange->request.state != FLOW_HEAD)
        return exchange_hang_up(exchange);
    exchange_drop_server(exchange);
    return WAITS;
}

static enum step end_round(struct exchange *exchange)
{
    if (exchange->now.switches) {
        relay_start(exchange->loop, exchange_take(exchange, &exchange->client),
                    exchange_take(exchange, &exchange->server));
        return exchange_release(exchange);
    }
    if (exchange->now.client_closes || (exchange->is_tunnel && exchange->now.server_deaf))
        return exchange_hang_up(exchange);
    exchange->is_reused = true;
    if (exchange->now.server_closes && !exchange->is_tunnel)
        exchange_drop_server(exchange);
    exchange->now = (struct round){0};
    exchange->request.state = FLOW_HEAD;
    exchange->response.state = FLOW_IDLE;
    /* Before a pipelined request leaves, or what is left over would pass for its response. */
    return watch_idle_server(exchange) == GONE ? GONE : MOVED;
}

enum step exchange_step_response(struct exchange *exchange)
{
    if (exchange->response.state == FLOW_HEAD)
        return read_response(exchange);
    if (exchange->response.state == FLOW_BODY)
        return send_response(exchange);
    if (exchange->response.state == FLOW_SENT && exchange->request.state == FLOW_SENT)
        return end_round(exchange);
    return exchange->now.switches ? WAITS : watch_idle_server(exchange);
}
