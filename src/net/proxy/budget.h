/*
 * The proxy's account of `upload`, `download` and `rate`, over all connections. Every byte between
 * the step and a server goes through it. With none of them set, no call here makes a system call
 * of its own.
 */
#pragma once

#include "net/proxy/messages.h"
#include "net/sockets.h"

#include <sys/queue.h>
#include <sys/types.h>

/* Takes over the channel, on which the terms wait, in place of any earlier one. Returns -1 if they
 * do not. */
int budget_open(struct loop *loop, int channel);

/* How many of `wanted` bytes may still pass. */
size_t budget_room(enum direction direction, size_t wanted);
/* No more than budget_room() gave. The sockets tell net/proxy/tally.h whose bytes they are. */
void budget_charge(enum direction direction, int from, int to, size_t bytes);
/* A byte waits for which there is no room: has the step stopped. */
void budget_overrun(enum direction direction);
/* All three around a send(). It may send only a part, and fails with EDQUOT on an overrun. */
ssize_t budget_send(enum direction direction, int from, int to, const void *bytes, size_t length);

/* A place in the queue of `rate`. Embedded in its owner, and zeroed but for the handler. */
struct turn {
    void (*came)(struct turn *turn);
    TAILQ_ENTRY(turn) link;
};

/*
 * True if the caller may go on at once. Otherwise came() runs later, first come first served,
 * and `turn` must last until then.
 * ask_supervisor() takes a turn for each dial, so only a request on an old connection needs this.
 */
bool budget_take_turn(struct turn *turn);
/* So many wait that further clients should stay in the kernel's backlog. */
bool budget_is_backed_up(void);
