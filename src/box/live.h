/* A box is live while it has a process. This is how a verb deals with one. */
#pragma once

#include "box/protocol.h"
#include "box/store.h"
#include "util/channel.h"

bool box_is_live(const struct box *box);

/* These take a locked box, and do nothing to one that is not live. */

/* Kills its processes. Returns once its mounts are gone and its guards are checked. */
int box_stop(const struct box *box, struct error *error);
/*
 * Stops every process in it until `*hold` is closed or the caller dies. `*hold` is -1 if the box is
 * not live. When it goes on, it sees what the host changed meanwhile.
 */
int box_hold_still(const struct box *box, int *hold, struct error *error);

/*
 * Sends a request to its host, and waits for the first note. Returns the connection, or -1 with the
 * code ESRCH if the box is not live, or is ending. `fds` and `received` may be NULL.
 */
int box_ask(const struct box *box, enum box_request_type type, const struct channel_fds *fds,
            struct box_note *note, struct channel_fds *received, struct error *error);
/* The same on a connection that is open. Returns 0 or -1. */
int box_ask_on(int connection, const struct box *box, enum box_request_type type,
               const struct channel_fds *fds, struct box_note *note, struct channel_fds *received,
               struct error *error);

/* For a box whose host is gone or going. It is live for as long as the descriptor is open. */
int box_claim(const struct box *box, struct error *error);
/* Once it is claimed. */
int box_listen(const struct box *box, struct error *error);

/* Opens the file that takes sbx's lines while no step is there to hear them. -1 and errno. */
int box_open_notices(const struct box *box);
/* Says them, once. */
void box_say_notices(const struct box *box);
