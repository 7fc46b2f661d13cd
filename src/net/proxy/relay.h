/*
 * Carries bytes both ways between two sockets, with half-close and back-pressure. A tunnel owns no
 * buffer: it borrows a pipe only while bytes wait in it. When all pipes are taken, it peeks at its
 * input and consumes only what the other side accepted.
 */
#pragma once

#include "util/loop.h"

/*
 * Takes over both sockets, which must not block. It resets them if it cannot start. `client` is the
 * step's, whoever called: what comes from it counts as upload.
 */
void relay_start(struct loop *loop, int client, int server);
/* The same for sockets that are in the loop already, and whose client has probably spoken. */
void relay_adopt(struct loop *loop, struct watch *client, struct watch *server);

/* The clients are gone. Ends the loop once all that they sent has left for its server. */
void relay_drain(struct loop *loop);
