/*
 * Drives the HTTP/1 loop with a client and a server in memory. However their bytes are cut up and
 * however slowly they read, the server gets the requests that were checked and no other, and the
 * TLS worker's filter agrees on where each body ends. An input is a byte that gives the size of the
 * pieces and the mode, the client's bytes, a NUL, and the server's.
 */
#include "net/exchange.h"
#include "fuzz.h"
#include "net/tls/filter.h"

#include <string.h>
#include <sys/param.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static struct run {
    struct exchange exchange;
    struct side {
        char *at, *end;
        struct filter filter;
    } sides[DIRECTIONS];
    size_t piece, calls, requests, responses;
    struct buffer sent; /* to the server */
} run;

static enum io peek(struct exchange *exchange, enum direction direction, char **bytes,
                    size_t *length)
{
    const struct side *side = &run.sides[direction];
    bool is_awaited =
        exchange->response.state == FLOW_HEAD || exchange->response.state == FLOW_BODY;

    /* The server speaks out of turn only now and then, or few inputs would get far. */
    if (++run.calls % 5 == 0 || (direction == DOWNLOAD && !is_awaited && run.piece % 4))
        return IO_WOULD_BLOCK;
    *bytes = side->at;
    *length = MIN(MIN(*length, run.piece), (size_t)(side->end - side->at));
    return *length ? IO_OK : IO_CLOSED;
}

static void consume(struct exchange *exchange, enum direction direction, size_t length)
{
    (void)exchange;
    require((run.sides[direction].at += length) <= run.sides[direction].end);
}

static enum io forward(struct exchange *exchange, enum direction direction, char *bytes,
                       size_t *length)
{
    BUFFER(out, FILTER_LIMIT);

    (void)exchange;
    if (++run.calls % 7 == 0)
        return IO_WOULD_BLOCK;
    if (!*length)
        return IO_OK;
    *length -= run.calls % *length / 2;
    require(filter_feed(&run.sides[direction].filter, bytes, *length, &out) == (ssize_t)*length);
    if (direction == UPLOAD)
        buffer_add(&run.sent, bytes, *length);
    return IO_OK;
}

static enum io flush(struct exchange *exchange, enum direction direction)
{
    (void)exchange, (void)direction;
    return ++run.calls % 11 ? IO_OK : IO_WOULD_BLOCK;
}

static void ignore(struct exchange *exchange)
{
    (void)exchange;
}

static enum progress on_request(struct exchange *exchange, struct http_request *request)
{
    require(run.requests++ == run.responses && run.sides[UPLOAD].filter.body.state == BODY_DONE);
    require(request->head.length == exchange->request.head.length);
    buffer_add(&run.sent, exchange->request.head.data, request->head.length);
    filter_begin(&run.sides[UPLOAD].filter, request->head.body, NULL);
    exchange_send_request(exchange);
    return MOVED;
}

static enum progress on_response(struct exchange *exchange, const struct http_head *head)
{
    enum http_body_state last = run.sides[DOWNLOAD].filter.body.state;

    require(run.requests == run.responses + 1 && last == BODY_DONE);
    exchange_send_response(exchange, head);
    filter_begin(&run.sides[DOWNLOAD].filter, exchange->response.body, NULL);
    run.responses += exchange->now.is_final;
    return MOVED;
}

static enum progress on_upgrade(struct exchange *exchange)
{
    require(exchange->now.may_upgrade || exchange->now.is_connect);
    return GONE;
}

static enum progress on_end(struct exchange *exchange, enum exchange_end end, const char *why)
{
    (void)exchange, (void)end, (void)why;
    return GONE;
}

/* As a server that reads it all at once would. */
static size_t count_requests(const char *at, const char *end)
{
    struct http_request request;
    struct error error;
    size_t count = 0;

    for (ssize_t body; at < end; at += body, count++) {
        require(http_origin_request_parse(at, end - at, &request, &error) == 1);
        at += request.head.length;
        require((body = http_body_scan(&request.head.body, at, end - at)) >= 0);
    }
    return count;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const struct exchange_ops ops = {peek,       consume,     forward,    flush,  ignore,
                                            on_request, on_response, on_upgrade, on_end, ignore};
    static struct loop loop = {.timers = {.earlier = &loop.timers, .later = &loop.timers}};
    BUFFER(copy, TRAILERS_MAX);

    if (size < 2 || size > TRAILERS_MAX)
        return 0;
    buffer_add(&copy, data + 1, size - 1);
    char *middle = strchr(copy.data, '\0'), *end = copy.data + copy.length;
    run = (struct run){
        .exchange = {.is_proxy = *data & 0x80, .is_verbatim = (*data & 0xc0) == 0x40},
        .sides = {{.at = copy.data, .end = middle}, {.at = MIN(middle + 1, end), .end = end}},
        .piece = *data % 64 + 1,
        .sent.limit = size,
    };
    exchange_open(&run.exchange, &ops, &loop);
    for (size_t steps = 0; exchange_step(&run.exchange) != GONE; steps++)
        require(steps < 16 * size);
    const char *sent = buffer_string(&run.sent);
    require(!run.sent.full && count_requests(sent, sent + run.sent.length) == run.requests);
    exchange_close(&run.exchange);
    buffer_free(&run.sent);
    filter_free(&run.sides[UPLOAD].filter);
    filter_free(&run.sides[DOWNLOAD].filter);
    return 0;
}
