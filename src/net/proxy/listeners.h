/* The proxy's listeners. The supervisor hands them over one by one, each with its role. */
#pragma once

#include "net/proxy/messages.h"
#include "util/loop.h"

/* `open_front` takes over each client of the proxy's own port. `has_room` is false if descriptors
 * have run out. */
void listeners_open(struct loop *loop, void (*open_front)(int client, bool has_room));
/* Takes over `fd`. A copy of one that is here already takes its place. */
void listeners_add(const struct answer *answer, int fd);
/* Accepts the clients that still wait, and no more. */
void listeners_close(void);
