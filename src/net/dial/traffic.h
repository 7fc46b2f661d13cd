/*
 * Logs connections and adds up their bytes. That one was made, and to where, the supervisor knows
 * by itself. It trusts the proxy only for the number of bytes and the end, which it collects from
 * shared memory on a timer.
 */
#pragma once

#include "audit/log.h"
#include "net/proxy/messages.h"
#include "util/loop.h"
#include "util/queue.h"

enum {
    TRAFFIC_TARGETS = 64,
};

/* What has passed since traffic_share_begin(). A zeroed one is empty. */
struct traffic_share {
    LIST_ENTRY(traffic_share) link;
    uint64_t bytes[DIRECTIONS];
    size_t target_count;
    struct upload {
        char target[HOST_TEXT_SIZE];
        uint64_t bytes;
    } targets[TRAFFIC_TARGETS]; /* a further one displaces the least, and inherits its bytes */
};

/* The owner fills in `loop` and zeroes the rest. */
struct traffic {
    struct loop *loop;
    struct counter *counters;
    LIST_HEAD(, counted) open, spare;
    LIST_HEAD(, traffic_share) shares;
    uint32_t slots_used;
    uint64_t connections, slotless[DIRECTIONS];
    struct timer collect, unlogged;
    struct connection_note {
        bool is_unlogged, is_published;
        enum audit_weight weight;
        struct address peer;
        char target[HOST_TEXT_SIZE], upstream[HOST_TEXT_SIZE];
    } latest;
};

/* Returns the memory to hand the proxy, or -1 and errno. */
int traffic_open(struct traffic *traffic);
/*
 * Logs a connection, and returns its slot for the proxy. `peer` is where the socket leads, and NULL
 * for one that came to a published port. `upstream` may be NULL.
 */
uint32_t traffic_connected(struct traffic *traffic, const char *target, const struct address *peer,
                           const struct target *upstream);
/* Logs that an allowed target could not be reached. */
void traffic_failed(const char *target, const char *why);
/* Once the proxy is gone: logs the end of every connection. */
void traffic_close(struct traffic *traffic);

void traffic_share_begin(struct traffic *traffic, struct traffic_share *share);
/* Brings it up to date for the last time. Harmless on one that has ended or never begun. */
void traffic_share_end(struct traffic *traffic, struct traffic_share *share);
/* The target that took most upload, or NULL. */
const char *traffic_top_target(const struct traffic_share *share);
