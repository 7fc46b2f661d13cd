/*
 * Socket activation of the proxy. Most steps never use the network, so the supervisor watches the
 * listeners itself, and starts the proxy only when a first client comes.
 */
#pragma once

#include "net/ipc.h"
#include "net/proxy/messages.h"
#include "policy.h"

struct activation {
    struct loop *loop;
    const struct policy *policy;
    struct ipc *proxy; /* NULL until it runs */
    void (*client_waits)(struct activation *activation);
    LIST_HEAD(, waiting_listener) waiting;
};

/* Takes over `fd`; a copy of an earlier one replaces it. `target` may be NULL. -1 and errno. */
int activation_add(struct activation *activation, int fd, enum listener_role role,
                   const struct target *target);
/* The same for a TCP listener from netns_setup(), whose address, `place`, tells its role. */
int activation_add_inside(struct activation *activation, int fd, struct target place);
/* Sends the proxy those that wait here, and from now on each new one. */
void activation_start(struct activation *activation, struct ipc *proxy);
/* Whether a client of the step's has connected to one that still waits here. */
bool activation_has_client(const struct activation *activation);
void activation_close(struct activation *activation);
