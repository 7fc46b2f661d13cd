/*
 * The HTTP/1 loop of one client's connection, for the proxy and the TLS worker alike. It alone
 * decides where each message begins and ends, so that no request reaches a server unchecked inside
 * another. It reads a head whole, has its owner check it, passes the body on as it comes, and reads
 * no further request until the response is over. The owner does all I/O and makes all decisions.
 */
#pragma once

#include "net/parse/http.h"
#include "util/loop.h"

enum {
    HEAD_TIMEOUT_MS = 10000,
};

enum progress {
    WAITS,
    MOVED,
    GONE, /* the exchange is over, and may have been freed */
};

enum io {
    IO_OK,
    IO_WOULD_BLOCK,
    IO_CLOSED, /* a source has ended cleanly, or a sink takes nothing more */
    IO_BROKEN, /* a source was reset, or sent what must not pass */
};

/* Why the loop cannot go on. The last two equal the status that answers them. */
enum exchange_end {
    END_DONE, /* no message is cut short, and the client's connection is to close */
    END_CLIENT_LEFT,
    END_NO_RESPONSE, /* the server closed instead */
    END_BAD_RESPONSE,
    END_CUT_RESPONSE, /* in its body */
    END_UNASKED_UPGRADE,
    END_BAD_REQUEST_BODY,
    END_BAD_REQUEST = 400,
    END_LONG_REQUEST = 431,
};

struct exchange;

/* UPLOAD reads from the client and writes to the server. DOWNLOAD is the reverse. */
struct exchange_ops {
    /* Shows up to *length bytes that wait, and leaves them waiting. */
    enum io (*peek)(struct exchange *exchange, enum direction, char **bytes, size_t *length);
    void (*consume)(struct exchange *exchange, enum direction, size_t length);
    /* Passes on body bytes, and lowers *length if it took fewer. 0 bytes: the source has closed. */
    enum io (*forward)(struct exchange *exchange, enum direction, char *bytes, size_t *length);
    /* Sends what the owner has queued. IO_OK once nothing is left. */
    enum io (*flush)(struct exchange *exchange, enum direction);
    /* Ends the output to the server. */
    void (*half_close)(struct exchange *exchange);

    /* Ends the exchange, sets `is_paused`, or queues the head and calls exchange_send_request(). */
    enum progress (*on_request)(struct exchange *exchange, struct http_request *request);
    /* The same, with exchange_send_response(). */
    enum progress (*on_response)(struct exchange *exchange, const struct http_head *head);
    /* Both heads of a switch to another protocol have been sent. */
    enum progress (*on_upgrade)(struct exchange *exchange);
    /* `why` describes a bad head. The piece in which it turned bad is still unread. */
    enum progress (*on_end)(struct exchange *exchange, enum exchange_end end, const char *why);
    /* With `is_proxy`: lets go of a server that leaves between requests. */
    void (*drop_server)(struct exchange *exchange);
};

/* The message that is on its way in one direction. */
struct flow {
    enum {
        FLOW_IDLE,
        FLOW_HEAD,
        FLOW_BODY,
        FLOW_SENT,
    } state;
    struct buffer head;
    struct http_body body;
    bool is_blocked; /* by its sink */
};

struct exchange {
    const struct exchange_ops *ops;
    struct loop *loop;
    struct timer timer; /* set while a request's head is incomplete; the handler is the owner's */
    bool is_proxy;      /* requests name a whole URL */
    bool is_verbatim;   /* heads pass unchanged, so "Connection: close" is for the ends to obey */
    bool is_paused;     /* the owner waits for something, and nothing moves */
    bool is_reused;
    struct flow request, response;
    /* These start afresh with each request. */
    struct round {
        bool is_head, is_connect, is_old, may_upgrade;
        bool has_peeked;    /* at what the client does after its request */
        bool drops_request; /* the server takes no more of it */
        bool is_final;      /* the last response to it has begun */
        bool upgrades, client_closes, server_closes;
    } now;
};

void exchange_open(struct exchange *exchange, const struct exchange_ops *ops, struct loop *loop);
/* Frees the heads and cancels the timer. Harmless twice. */
void exchange_close(struct exchange *exchange);

/* Moves each direction a little. */
enum progress exchange_step(struct exchange *exchange);
enum progress exchange_step_request(struct exchange *exchange);
/* Parses the head that is collected, again. Returns as http_request_parse(). */
int exchange_parse_request(struct exchange *exchange, struct http_request *request,
                           struct error *error);
/* Frees the request's head, and lets the body follow. */
void exchange_send_request(struct exchange *exchange);
/* Works out `now` from a response that may pass, and lets its body follow. */
void exchange_send_response(struct exchange *exchange, const struct http_head *head);
