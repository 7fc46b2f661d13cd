#include "net/dial/traffic.h"

#include "util/escape.h"
#include "util/fd.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    COLLECT_MS = 200,
    MEMORY_SIZE = COUNTER_SLOTS * sizeof(struct counter),
};

struct counted {
    LIST_ENTRY(counted) link;
    uint32_t slot;
    uint64_t number, bytes[DIRECTIONS];
    char target[HOST_TEXT_SIZE];
};

static struct upload *find_upload(struct traffic_share *share, const char *target)
{
    for (size_t i = 0; i < share->target_count; i++)
        if (strcmp(share->targets[i].target, target) == 0)
            return &share->targets[i];
    return NULL;
}

static struct upload *add_upload(struct traffic_share *share, const char *target)
{
    struct upload *least = share->targets;

    if (share->target_count < TRAFFIC_TARGETS)
        least += share->target_count++;
    else
        for (size_t i = 1; i < TRAFFIC_TARGETS; i++)
            if (share->targets[i].bytes < least->bytes)
                least = &share->targets[i];
    snprintf(least->target, sizeof least->target, "%s", target);
    return least;
}

/* Takes in what a slot has gained since `known`. `target` may be NULL. */
static void read_slot(struct traffic *traffic, uint32_t slot, uint64_t known[DIRECTIONS],
                      const char *target)
{
    for (enum direction direction = 0; direction < DIRECTIONS; direction++) {
        uint64_t now = traffic->counters[slot].bytes[direction] & INT64_MAX;
        if (now <= known[direction])
            continue;
        queue_each (share, &traffic->shares) {
            share->bytes[direction] += now - known[direction];
            if (direction == UPLOAD && target)
                (find_upload(share, target) ?: add_upload(share, target))->bytes +=
                    now - known[direction];
        }
        known[direction] = now;
    }
}

static void log_latest(struct traffic *traffic)
{
    struct connection_note *note = &traffic->latest;
    char address[ADDRESS_TEXT_SIZE];

    if (!note->is_unlogged)
        return;
    note->is_unlogged = false;
    loop_cancel(&traffic->unlogged);
    if (!audit_wants(note->weight))
        return;
    address_format(&note->peer, address);
    audit_event(note->weight, "connect",
                json_pack("{sI ss ss* ss* so*}", "connection", (json_int_t)traffic->connections,
                          "target", note->target, "address", note->is_published ? NULL : address,
                          "upstream", *note->upstream ? note->upstream : NULL, "published",
                          note->is_published ? json_true() : NULL));
}

static void retire(struct traffic *traffic, struct counted *counted)
{
    if (audit_wants(AUDIT_ROUTINE))
        audit_event(AUDIT_ROUTINE, "close",
                    json_pack("{sI ss sI sI}", "connection", (json_int_t)counted->number, "target",
                              counted->target, "uploaded", (json_int_t)counted->bytes[UPLOAD],
                              "downloaded", (json_int_t)counted->bytes[DOWNLOAD]));
    LIST_REMOVE(counted, link);
    LIST_INSERT_HEAD(&traffic->spare, counted, link);
}

static void collect(struct traffic *traffic, bool is_last)
{
    log_latest(traffic);
    if (!traffic->counters)
        return;
    read_slot(traffic, 0, traffic->slotless, NULL);
    queue_each (counted, &traffic->open) {
        /* In this order, so that the bytes of one that has ended are all there. */
        bool has_ended = is_last || traffic->counters[counted->slot].has_ended;
        read_slot(traffic, counted->slot, counted->bytes, counted->target);
        if (has_ended)
            retire(traffic, counted);
    }
}

static void on_collect(struct timer *timer)
{
    struct traffic *traffic = OWNER_OF(timer, struct traffic, collect);

    collect(traffic, false);
    if (!LIST_EMPTY(&traffic->open))
        loop_after(traffic->loop, timer, COLLECT_MS);
}

int traffic_open(struct traffic *traffic)
{
    OWNED_FD memory = memfd_create("sbx-counters", MFD_CLOEXEC | MFD_ALLOW_SEALING);

    if (memory < 0 || ftruncate(memory, MEMORY_SIZE) < 0 ||
        fcntl(memory, F_ADD_SEALS, F_SEAL_SHRINK) < 0)
        return -1;
    void *mapped = mmap(NULL, MEMORY_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, memory, 0);
    if (mapped == MAP_FAILED)
        return -1;
    traffic->counters = mapped;
    traffic->collect.expired = on_collect;
    return fd_take(&memory);
}

static uint32_t begin_counting(struct traffic *traffic, const char *target)
{
    struct counted *counted = LIST_FIRST(&traffic->spare);

    if (counted)
        LIST_REMOVE(counted, link);
    else if (traffic->counters && traffic->slots_used < COUNTER_SLOTS - 1 &&
             (counted = malloc(sizeof *counted)))
        counted->slot = ++traffic->slots_used;
    else
        return 0;
    *counted = (struct counted){.slot = counted->slot, .number = traffic->connections};
    snprintf(counted->target, sizeof counted->target, "%s", target);
    memset(&traffic->counters[counted->slot], 0, sizeof(struct counter));
    LIST_INSERT_HEAD(&traffic->open, counted, link);
    if (!traffic->collect.later)
        loop_after(traffic->loop, &traffic->collect, COLLECT_MS);
    return counted->slot;
}

/* A flood of connections to one host must not keep the first to another out of the log. */
static enum audit_weight weigh(struct traffic *traffic, const char *target)
{
    struct traffic_share *latest = LIST_FIRST(&traffic->shares);

    if (!latest || latest->target_count == TRAFFIC_TARGETS || find_upload(latest, target))
        return AUDIT_ROUTINE;
    add_upload(latest, target);
    return AUDIT_VITAL;
}

static void on_unlogged(struct timer *timer)
{
    log_latest(OWNER_OF(timer, struct traffic, unlogged));
}

uint32_t traffic_connected(struct traffic *traffic, const char *target, const struct address *peer,
                           const struct target *upstream)
{
    struct connection_note *note = &traffic->latest;

    log_latest(traffic);
    traffic->connections++;
    note->weight = weigh(traffic, target);
    snprintf(note->target, sizeof note->target, "%s", target);
    note->is_unlogged = true;
    note->is_published = !peer;
    if (peer)
        note->peer = *peer;
    note->upstream[0] = '\0';
    if (upstream)
        target_format(upstream, note->upstream);
    /* A routine event waits for its batch anyway, so the client need not wait for its text. */
    traffic->unlogged.expired = on_unlogged;
    loop_after(traffic->loop, &traffic->unlogged, 0);
    if (note->weight != AUDIT_ROUTINE)
        log_latest(traffic);
    return begin_counting(traffic, target);
}

void traffic_failed(const char *target, const char *why)
{
    if (audit_wants(AUDIT_ROUTINE))
        audit_event(AUDIT_ROUTINE, "unreachable",
                    json_pack("{ss so}", "target", target, "why", escape_json(why)));
}

void traffic_close(struct traffic *traffic)
{
    collect(traffic, true);
    loop_cancel(&traffic->collect);
    queue_each (counted, &traffic->spare)
        free(counted);
    LIST_INIT(&traffic->spare);
    if (traffic->counters)
        munmap(traffic->counters, MEMORY_SIZE);
    traffic->counters = NULL;
}

void traffic_share_begin(struct traffic *traffic, struct traffic_share *share)
{
    collect(traffic, false);
    LIST_INSERT_HEAD(&traffic->shares, share, link);
}

void traffic_share_end(struct traffic *traffic, struct traffic_share *share)
{
    if (!share->link.le_prev)
        return;
    collect(traffic, false);
    LIST_REMOVE(share, link);
    share->link.le_prev = NULL;
}

const char *traffic_top_target(const struct traffic_share *share)
{
    const struct upload *top = NULL;

    for (size_t i = 0; i < share->target_count; i++)
        if (share->targets[i].bytes > (top ? top->bytes : 0))
            top = &share->targets[i];
    return top ? top->target : NULL;
}
