/* Between sbx's addresses and the kernel's sockets. `netns` says where: NULL is here. */
#pragma once

#include "net/dial/netns.h"
#include "net/parse/host.h"

extern const struct address LOOPBACK_4, LOOPBACK_6;

/* `number` is in the host's byte order. */
struct address address_of_number(uint32_t number);

/* These return a socket that does not block, or -1 and errno. `type` is SOCK_STREAM or SOCK_DGRAM.
 */
int netns_listen(struct netns *netns, int type, const struct address *address, uint16_t port);
/* Only begins to connect. */
int netns_connect(struct netns *netns, const struct address *address, uint16_t port);
/* For loopback, where the answer comes at once. */
int netns_connect_loopback(struct netns *netns, const struct address *address, uint16_t port);

/* Where a socket is bound. Port 0 if it cannot tell. */
struct target socket_place(int socket);
/* The same for its other end. */
struct target socket_peer(int socket);
/* A number that all copies of a socket share, and no other socket. 0 for what is none. */
uint64_t socket_cookie(int socket);
/* Resets a connection, for all who hold a copy, and drops what waits in it. -1 and errno. */
int socket_sever(int socket);
bool socket_is_datagram(int socket);
bool socket_is_unix(int socket);
