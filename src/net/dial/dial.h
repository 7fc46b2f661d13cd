/*
 * Connects to the first of several addresses that answers, without blocking, as in RFC 8305. An
 * address that stays silent is not given up, but the next one is tried beside it.
 */
#pragma once

#include "net/resolver/resolver.h"
#include "util/loop.h"

/* Embedded in its owner, who fills in the first four fields and zeroes the rest. */
struct dial {
    struct loop *loop;
    struct addresses addresses;
    uint16_t port;
    /* Gets the connected socket, or -1 and an errno value. It may free the dial. */
    void (*done)(struct dial *dial, int fd, int failure);

    struct attempt {
        struct watch watch;
        struct dial *dial;
    } attempts[MAX_ADDRESSES];
    struct address reached; /* by the socket that done() gets */
    size_t started, running;
    int failure;
    struct timer timer;
};

/* Calls done(), perhaps before it returns. */
void dial_start(struct dial *dial);
/* Harmless on one that has ended or never started. */
void dial_cancel(struct dial *dial);
