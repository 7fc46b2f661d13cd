/* The proxy's last words to an HTTP client. Each call takes over `client`. */
#pragma once

#include "net/proxy/messages.h"
#include "net/sockets.h"
#include "util/buffer.h"
#include "util/loop.h"

/* Many clients read no answer until their upload is over, so one that still sends gets longer. */
enum {
    FAREWELL_MS = 2000,
    MOST_FAREWELLS = 15,
};

#define OUT_OF_DESCRIPTORS "the proxy is out of descriptors; raise the hard limit (ulimit -Hn)"
#define TOO_MANY_QUESTIONS "too many connections are being made at once"

/* `is_head` says that the request's method is HEAD, whose response has no body. */
void refusal_format(struct buffer *response, bool is_head, int status, const char *text);
void refusal_send(struct loop *loop, int client, bool is_head, int status, const char *text);
/* For an answer that brought no socket. */
void refusal_explain(struct loop *loop, int client, bool is_head, const struct answer *answer);
/* Ends the connection in such a way that what was sent still arrives. */
void socket_linger(struct loop *loop, int client);
