#include "net/exchange.h"

enum {
    HEAD_PIECE = 4096,
};

void exchange_open(struct exchange *exchange, const struct exchange_ops *ops, struct loop *loop)
{
    exchange->ops = ops;
    exchange->loop = loop;
    exchange->request = (struct flow){.state = FLOW_HEAD, .head.limit = HTTP_HEAD_MAX};
    exchange->response = (struct flow){.state = FLOW_IDLE, .head.limit = HTTP_HEAD_MAX};
}

void exchange_close(struct exchange *exchange)
{
    loop_cancel(&exchange->timer);
    buffer_free(&exchange->request.head);
    buffer_free(&exchange->response.head);
}

static enum progress end(struct exchange *exchange, enum exchange_end why)
{
    return exchange->ops->on_end(exchange, why, "");
}

int exchange_parse_request(struct exchange *exchange, struct http_request *request,
                           struct error *error)
{
    const struct buffer *head = &exchange->request.head;

    return (exchange->is_proxy ? http_request_parse : http_origin_request_parse)(
        buffer_string(head), head->length, request, error);
}

struct parsed_head {
    int result;                  /* of the parser */
    struct http_request request; /* a response has only its `head` */
    struct error error;
};

/* Takes nothing from beyond the blank line. IO_OK may also mean that only line ends came. */
static enum io read_head(struct exchange *exchange, enum direction direction,
                         struct parsed_head *parsed)
{
    struct buffer *head = direction == UPLOAD ? &exchange->request.head : &exchange->response.head;

    parsed->result = 0;
    do {
        size_t known = head->length, length = HEAD_PIECE, taken = 0;
        char *bytes;
        if (!http_head_is_whole(head)) {
            enum io io = exchange->ops->peek(exchange, direction, &bytes, &length);
            if (io != IO_OK)
                return io;
            taken = http_head_append(head, bytes, length);
        }
        /* After each piece, since another protocol's client would never send a blank line. */
        parsed->result =
            direction == UPLOAD
                ? exchange_parse_request(exchange, &parsed->request, &parsed->error)
                : http_response_parse(buffer_string(head), head->length, exchange->now.is_head,
                                      &parsed->request.head, &parsed->error);
        if (parsed->result < 0)
            head->length = known;
        else if (taken)
            exchange->ops->consume(exchange, direction, taken);
    } while (!parsed->result && head->length && !head->full);
    return IO_OK;
}

/* Passes on one piece of a body. Only what the sink took leaves the source. */
static enum io pass_piece(struct exchange *exchange, enum direction direction, struct flow *flow)
{
    struct http_body ahead = flow->body;
    size_t length = SIZE_MAX;
    char *bytes = NULL;
    enum io io = exchange->ops->peek(exchange, direction, &bytes, &length);
    bool is_last = io == IO_CLOSED && ahead.state == BODY_UNTIL_CLOSE;

    if (io != IO_OK && !is_last)
        return io == IO_CLOSED ? IO_BROKEN : io;
    ssize_t framed = is_last ? 0 : http_body_scan(&ahead, bytes, length);
    if (framed < 0)
        return IO_BROKEN;
    length = framed;
    if (direction == DOWNLOAD || !exchange->now.drops_request)
        io = exchange->ops->forward(exchange, direction, bytes, &length);
    else
        io = IO_OK;
    flow->is_blocked = io == IO_WOULD_BLOCK;
    if (io != IO_OK)
        return io;
    if (is_last) {
        flow->body.state = BODY_DONE;
        return IO_OK;
    }
    if (length < (size_t)framed)
        http_body_scan(&flow->body, bytes, length);
    else
        flow->body = ahead;
    exchange->ops->consume(exchange, direction, length);
    return IO_OK;
}

static enum io flush(struct exchange *exchange, enum direction direction, struct flow *flow)
{
    bool is_dropped = direction == UPLOAD && exchange->now.drops_request;
    enum io io = is_dropped ? IO_OK : exchange->ops->flush(exchange, direction);

    flow->is_blocked = io == IO_WOULD_BLOCK;
    return io;
}

/* Nothing is read while output waits, which bounds the memory. IO_CLOSED is about the sink. */
static enum io carry(struct exchange *exchange, enum direction direction, struct flow *flow)
{
    enum io io = flush(exchange, direction, flow);

    if (io == IO_OK && flow->body.state != BODY_DONE) {
        io = pass_piece(exchange, direction, flow);
        if (io != IO_OK || flow->body.state != BODY_DONE)
            return io;
        io = flush(exchange, direction, flow);
    }
    if (io == IO_OK)
        flow->state = FLOW_SENT;
    return io;
}

static enum progress read_request(struct exchange *exchange)
{
    const struct buffer *bytes = &exchange->request.head;
    struct parsed_head parsed;
    enum io io = read_head(exchange, UPLOAD, &parsed);

    if (io == IO_CLOSED || io == IO_BROKEN)
        return end(exchange, END_CLIENT_LEFT);
    if (!parsed.result && !bytes->full) {
        if (bytes->length && !exchange->timer.later)
            loop_after(exchange->loop, &exchange->timer, HEAD_TIMEOUT_MS);
        return io == IO_OK ? MOVED : WAITS;
    }
    loop_cancel(&exchange->timer);
    if (!parsed.result)
        error_set(&parsed.error, "the request's head is longer than %zu KiB", bytes->limit >> 10);
    if (parsed.result <= 0)
        return exchange->ops->on_end(exchange, parsed.result ? END_BAD_REQUEST : END_LONG_REQUEST,
                                     parsed.error.text);

    const struct http_head *head = &parsed.request.head;
    exchange->request.body = head->body;
    exchange->now = (struct round){
        .is_head = http_method_is(head, "HEAD"),
        .is_connect = parsed.request.is_connect,
        .is_old = head->is_old,
        .may_upgrade = head->upgrades,
        .client_closes = head->closes && !exchange->is_verbatim,
    };
    return exchange->ops->on_request(exchange, &parsed.request);
}

void exchange_send_request(struct exchange *exchange)
{
    buffer_free(&exchange->request.head);
    exchange->request.head.limit = HTTP_HEAD_MAX;
    exchange->request.state = FLOW_BODY;
    exchange->response.state = FLOW_HEAD;
}

/* A server must learn that its client has left, or it would work and stream for nobody. */
static enum progress watch_waiting_client(struct exchange *exchange)
{
    char *bytes;

    if (exchange->now.has_peeked)
        return WAITS;
    enum io io = exchange->ops->peek(exchange, UPLOAD, &bytes, &(size_t){1});
    exchange->now.has_peeked = io != IO_WOULD_BLOCK;
    if (io == IO_CLOSED || io == IO_BROKEN)
        exchange->ops->half_close(exchange);
    return WAITS;
}

enum progress exchange_step_request(struct exchange *exchange)
{
    if (exchange->request.state == FLOW_HEAD)
        return read_request(exchange);
    if (exchange->request.state == FLOW_SENT)
        return watch_waiting_client(exchange);

    enum io io = carry(exchange, UPLOAD, &exchange->request);
    if (io == IO_BROKEN)
        return end(exchange,
                   exchange->response.state == FLOW_SENT ? END_DONE : END_BAD_REQUEST_BODY);
    /* The server may have said why before it closed, so its response is still awaited. */
    exchange->now.drops_request |= io == IO_CLOSED;
    return io == IO_WOULD_BLOCK ? WAITS : MOVED;
}

static enum progress read_response(struct exchange *exchange)
{
    struct parsed_head parsed;
    enum io io = read_head(exchange, DOWNLOAD, &parsed);

    if (io != IO_OK)
        return io == IO_WOULD_BLOCK ? WAITS : end(exchange, END_NO_RESPONSE);
    if (!parsed.result && !exchange->response.head.full)
        return MOVED;
    if (parsed.result <= 0)
        return exchange->ops->on_end(exchange, END_BAD_RESPONSE,
                                     parsed.result ? parsed.error.text
                                                   : "its head is longer than 64 KiB");
    if (parsed.request.head.status == 101 && !exchange->now.may_upgrade)
        return end(exchange, END_UNASKED_UPGRADE);

    enum progress progress = exchange->ops->on_response(exchange, &parsed.request.head);
    if (progress != GONE)
        buffer_free(&exchange->response.head);
    return progress;
}

void exchange_send_response(struct exchange *exchange, const struct http_head *head)
{
    struct round *now = &exchange->now;

    now->upgrades = head->status == 101 || (now->is_connect && head->status / 100 == 2);
    now->is_final = head->status >= 200 || now->upgrades;
    exchange->response.body = now->upgrades ? (struct http_body){0} : head->body;
    exchange->response.state = FLOW_BODY;
    now->client_closes |= exchange->response.body.state == BODY_UNTIL_CLOSE;
    if (exchange->is_verbatim)
        return;
    now->server_closes |= now->drops_request || (head->closes && now->is_final);
    /* Or a client that holds its body back would send its next request in the body's place. */
    now->client_closes |= now->server_closes && exchange->request.body.state != BODY_DONE;
}

static enum progress send_response(struct exchange *exchange)
{
    enum io io = carry(exchange, DOWNLOAD, &exchange->response);

    if (io == IO_CLOSED || io == IO_BROKEN)
        return end(exchange, io == IO_CLOSED ? END_CLIENT_LEFT : END_CUT_RESPONSE);
    if (exchange->response.state == FLOW_SENT && !exchange->now.is_final)
        exchange->response.state = FLOW_HEAD;
    return io == IO_OK ? MOVED : WAITS;
}

static enum progress lose_server(struct exchange *exchange)
{
    if (!exchange->is_proxy || exchange->request.state != FLOW_HEAD)
        return end(exchange, END_DONE);
    exchange->ops->drop_server(exchange);
    return MOVED;
}

/* Between responses, whatever a server does, bar a spare line end, means that it is leaving. */
static enum progress watch_idle_server(struct exchange *exchange)
{
    size_t length = HEAD_PIECE;
    char *bytes;
    enum io io = exchange->ops->peek(exchange, DOWNLOAD, &bytes, &length);

    if (io == IO_WOULD_BLOCK)
        return WAITS;
    if (io != IO_OK || length == HEAD_PIECE || http_count_line_ends(bytes, length) < length)
        return lose_server(exchange);
    exchange->ops->consume(exchange, DOWNLOAD, length);
    return MOVED;
}

/* The response is over, though the request may not be. */
static enum progress end_round(struct exchange *exchange)
{
    const struct round last = exchange->now;
    bool is_sent = exchange->request.state == FLOW_SENT;

    if (last.upgrades)
        return is_sent ? exchange->ops->on_upgrade(exchange) : WAITS;
    if (last.client_closes && (is_sent || last.drops_request))
        return end(exchange, END_DONE);
    if (!is_sent)
        return watch_idle_server(exchange);
    exchange->is_reused = true;
    exchange->now = (struct round){0};
    exchange->request.state = FLOW_HEAD;
    exchange->response.state = FLOW_IDLE;
    if (last.server_closes || last.drops_request)
        return lose_server(exchange);
    /* Before a pipelined request leaves, or what is left over would pass for its response. */
    return watch_idle_server(exchange) == GONE ? GONE : MOVED;
}

enum progress exchange_step(struct exchange *exchange)
{
    static enum progress (*const steps[])(struct exchange *) = {
        [FLOW_IDLE] = watch_idle_server,
        [FLOW_HEAD] = read_response,
        [FLOW_BODY] = send_response,
        [FLOW_SENT] = end_round,
    };
    enum progress response =
        exchange->is_paused ? WAITS : steps[exchange->response.state](exchange);

    if (response == GONE || exchange->is_paused)
        return response;
    enum progress request = exchange_step_request(exchange);
    return request == WAITS ? response : request;
}
