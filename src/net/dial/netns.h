/*
 * Sockets in the step's network namespace, for a supervisor that is outside it. A small helper,
 * started at first need, enters the namespace and does nothing but make them.
 */
#pragma once

#include <sys/types.h>

struct netns {
    int namespace; /* -1 until netns_attach() */
    int channel;
    pid_t pid;
};

/* `socket` is any socket inside. */
void netns_attach(struct netns *netns, int socket);
/* As socket(2), never blocking. With `netns` NULL, the caller is inside already. */
int netns_socket(struct netns *netns, int family, int type, int protocol);
void netns_stop(struct netns *netns);
