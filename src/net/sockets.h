/* Small calls on sockets that the supervisor, the proxy and the TLS worker all make. */
#pragma once

#include "net/parse/host.h"
#include "util/loop.h"

#include <sys/socket.h>

/* Of a sockaddr_in or a sockaddr_in6. */
struct target target_from_sockaddr(const void *sockaddr);
/* Where a socket is bound, and where its other end is. Port 0 if the kernel cannot tell. */
struct target socket_local(int socket);
struct target socket_peer(int socket);
/* SO_COOKIE: a number that all copies of a socket share, and no other. 0 for what is no socket. */
uint64_t socket_cookie(int socket);
/* An int at SOL_SOCKET, or 0. */
int socket_option(int socket, int name);
bool socket_has_unread(int socket);
bool socket_has_unsent(int socket);
/* Has small writes leave at once: the two ends have already chosen when to send. */
void socket_nodelay(int socket);
/* Makes the close a reset, so that a stream that was cut short never looks complete. */
void socket_abort_on_close(int socket);
/*
 * Takes over a socket, ends its output, and discards its input for a while before closing it. A
 * close with bytes unread is a reset, which could destroy the last response before it is read.
 */
void socket_linger(struct loop *loop, int socket);
