/*
 * Makes sockets in the step's network namespace for a supervisor that is outside it. A socket stays
 * in the namespace where it was made. So a helper process, forked at first need, joins the step's
 * user and network namespaces, calls socket() on request and sends back the descriptor. It reads
 * nothing from a step, and its seccomp filter allows little else.
 */
#pragma once

#include "net/sockets.h"

struct netns {
    int namespace; /* -1 until netns_attach() */
    int channel;
    pid_t pid;
};

/* `socket` is any socket in the namespace. */
void netns_attach(struct netns *netns, int socket);
void netns_stop(struct netns *netns);

/* These return a non-blocking socket, or -1 and errno. NULL is the caller's own namespace. */
int netns_socket(struct netns *netns, int family, int type, int protocol);
/* `type` is SOCK_STREAM or SOCK_DGRAM. */
int netns_listen(struct netns *netns, int type, const struct address *address, uint16_t port);
/* Only begins to connect. */
int netns_connect(struct netns *netns, const struct address *address, uint16_t port);
/* Also waits for the result, which on loopback comes at once. */
int netns_connect_loopback(struct netns *netns, const struct address *address, uint16_t port);
