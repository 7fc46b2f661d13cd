/*
 * What the parts of an exchange share. exchange.c starts, drives and ends one, exchange_request.c
 * checks and sends its requests, and exchange_response.c brings back the responses.
 */
#pragma once

#include "net/parse/http.h"
#include "net/proxy/ask.h"
#include "net/proxy/stream.h"

/* What a step did. After GONE the exchange is freed. */
enum step {
    WAITS,
    MOVED,
    GONE
};

/* The message that is on its way in one direction. */
struct flow {
    enum {
        FLOW_IDLE,
        FLOW_HEAD,
        FLOW_BODY,
        FLOW_SENT
    } state;
    struct buffer head, out;
    struct http_body body;
    bool is_blocked;
};

struct exchange {
    LIST_ENTRY(exchange) link;
    struct loop *loop;
    struct watch client, server;
    struct timer timer;
    struct asker asker;
    struct turn turn;
    struct target target;
    bool is_tunnel;
    size_t already_sent; /* of the request's head */
    bool is_chained;     /* the server is an upstream proxy */
    char *login;         /* for it, or NULL */
    bool is_reused;
    struct flow request, response;
    /* These start afresh with each request. */
    struct round {
        bool is_held;     /* for the supervisor's answer, or for its turn */
        bool has_peeked;  /* at what the client does after its request */
        bool server_deaf; /* the rest of the request is dropped */
        bool was_reset;   /* as a write found, after which a read sees a plain end */
        bool is_head, is_connect, is_old, may_upgrade;
        bool is_final, switches, client_closes, server_closes;
    } now;
};

/* Moves what can move, and waits for the rest. May free the exchange. */
void exchange_advance(struct exchange *exchange);
/* Gives up one of the two sockets. */
int exchange_take(struct exchange *exchange, struct watch *watch);
void exchange_drop_server(struct exchange *exchange);
/* Takes what an ask_ call returned. */
enum step exchange_hold(struct exchange *exchange, int asked);

/* The ways to end. Each returns GONE. */
enum step exchange_release(struct exchange *exchange);
enum step exchange_reset(struct exchange *exchange);
enum step exchange_hang_up(struct exchange *exchange);
enum step exchange_refuse(struct exchange *exchange, int status, const char *text);

/* Ends the head that is to go out. */
void flow_add_fields(struct flow *flow, const struct http_head *head, bool upgrades, bool closes);
/* Sends that head, then some of the body. */
enum stream_result flow_carry(struct flow *flow, int from, int to, enum direction direction);

/* Readies a new exchange for its first request. */
void exchange_await_request(struct exchange *exchange);
enum step exchange_step_request(struct exchange *exchange);
enum step exchange_step_response(struct exchange *exchange);
