/* Connections that speak no proxy protocol: where they were made says where they go. */
#pragma once

#include "net/proxy/messages.h"
#include "util/loop.h"

/* Takes over `client`. `target` is the listener's, for the roles that have one. */
void direct_open(struct loop *loop, int client, enum listener_role role,
                 const struct target *target);
/* Whether a client that has sent something still waits for its server. */
bool direct_has_bytes_waiting(void);
