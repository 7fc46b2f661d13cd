/*
 * HTTP/1 on one client's connection: a request, its response, then the next request, each checked.
 * Heads are held whole. Bodies pass as they come and as they are, and are only counted.
 */
#pragma once

#include "net/parse/host.h"
#include "util/loop.h"

enum {
    EXCHANGE_HEAD_MAX = 65536,
};

/* Serves a client of the proxy that asks for whole URLs. Takes it over, with its first head. */
void exchange_forward(struct loop *loop, int client, const char *head, size_t length);
/*
 * Holds each request in a tunnel to its target, and changes none. Takes over both sockets. The
 * server has had the start of the first head already.
 */
void exchange_inspect(struct loop *loop, int client, int server, const struct target *target,
                      const char *start_of_head, size_t length);
/* Whether something that a client sent has still to leave, or to be refused. */
bool exchange_has_bytes_waiting(void);
