/*
 * Publishes a step's ports on the host's loopback. The supervisor listens there, and the proxy
 * relays each client to a socket connected inside. To publish whatever the step listens on, it
 * polls the namespace's listeners through NETLINK_SOCK_DIAG.
 *
 * With no network namespace, the listeners are the host's, and the records say which are the
 * step's.
 */
#pragma once

#include "net/dial/activation.h"
#include "net/dial/netns.h"
#include "util/buffer.h"

enum {
    MOST_PUBLISHED = 128,
};

struct published {
    uint16_t host, inside; /* `inside` is 0 in a free entry */
    int listeners[2];      /* IPv4 and IPv6, or -1 */
    bool is_automatic;
    bool is_picked;    /* its rule asked for any free port */
    unsigned absences; /* polls in a row at which the step was not listening */
};

struct publisher {
    struct loop *loop;
    const struct policy *policy;
    struct netns *netns;
    const char *records;           /* in place of that, if it is set: see net/dial/records.h */
    struct activation *activation; /* gets a copy of each new listener */
    struct published ports[MOST_PUBLISHED];
    struct timer poll;
    int sock_diag; /* a socket that lists the step's listeners; starts as -1 */
    bool is_full;
};

/*
 * Puts a policy's ports in place of those so far, or fails and changes nothing. Before the step
 * starts, so that a port in use stops it.
 */
int publish_apply(struct publisher *publisher, const struct policy *policy, struct error *error);
/* Once `netns` is attached, and after each change. */
void publish_watch(struct publisher *publisher);
/* Adds "HOST:INSIDE " for each port that is published now. */
void publish_list(const struct publisher *publisher, struct buffer *out);
bool publish_has(struct publisher *publisher, uint16_t inside);
/* Connects to a published port inside. Returns -1 and errno. */
int publish_connect(struct publisher *publisher, uint16_t inside);
void publish_close(struct publisher *publisher);
