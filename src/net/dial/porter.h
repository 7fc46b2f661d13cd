/*
 * Sockets in the step's network namespace, for a supervisor that is outside it. A small helper,
 * started at first need, enters the namespace and does nothing but make them.
 */
#pragma once

#include <sys/types.h>

struct porter {
    int namespace; /* -1 until porter_aim() */
    int channel;
    pid_t pid;
};

/* `socket` is any socket inside. */
void porter_aim(struct porter *porter, int socket);
/* As socket(2), never blocking. With `porter` NULL, the caller is inside already. */
int porter_socket(struct porter *porter, int family, int type, int protocol);
void porter_stop(struct porter *porter);
