/*
 * A connection to an approved target, whichever way it came in. Until the client's first bytes have
 * shown what they are, it stays here. A TLS hello must name the target, HTTP goes on as an
 * exchange, and all else goes to the relay.
 */
#pragma once

#include "net/parse/host.h"
#include "util/loop.h"

/* Takes over both sockets. */
void tunnel_start(struct loop *loop, int client, int server, const struct target *target);
/* The same, for a client that waits for the answer to its CONNECT. */
void tunnel_accept(struct loop *loop, int client, int server, const struct target *target);
/* Whether something that a client sent has still to leave, or to be refused. */
bool tunnel_has_bytes_waiting(void);
