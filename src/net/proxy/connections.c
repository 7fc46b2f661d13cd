/*
 * A table by descriptor of the sockets that came from the supervisor. A socket passes through many
 * owners, so its entry is never removed: SO_COOKIE tells whether the number still means that
 * socket.
 */
#include "net/proxy/proxy.h"
#include "util/channel.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

struct entry {
    uint64_t cookie;
    uint32_t slot; /* of its counter, or 0 */
    struct connection_info info;
};

static struct entry **entries;
static size_t capacity;
static struct counter *counters;

void connections_map_counters(int memory)
{
    void *mapped =
        mmap(NULL, COUNTER_SLOTS * sizeof *counters, PROT_READ | PROT_WRITE, MAP_SHARED, memory, 0);

    counters = mapped == MAP_FAILED ? NULL : mapped;
    fd_close(&memory);
}

static struct entry *find(int fd)
{
    return (size_t)fd < capacity ? entries[fd] : NULL;
}

static struct entry *find_or_add(size_t fd)
{
    if (fd >= capacity) {
        size_t larger = 2 * fd + 1;
        struct entry **moved = reallocarray(entries, larger, sizeof(struct entry *));
        if (!moved)
            return NULL;
        memset(moved + capacity, 0, (larger - capacity) * sizeof(struct entry *));
        entries = moved;
        capacity = larger;
    }
    if (!entries[fd])
        entries[fd] = calloc(1, sizeof(struct entry));
    return entries[fd];
}

static uint32_t take_slot(int fd)
{
    struct entry *entry = find(fd);
    uint32_t slot = entry ? entry->slot : 0;

    if (entry)
        entry->slot = 0;
    return slot;
}

static void end_count(uint32_t slot)
{
    if (counters && slot)
        counters[slot].has_ended = true;
}

static struct entry *begin_count(int outer, uint32_t slot)
{
    struct entry *entry = outer < 0 ? NULL : find_or_add(outer);

    end_count(entry ? entry->slot : slot);
    if (entry)
        entry->slot = slot;
    return entry;
}

int connection_add(int server, const struct question *question, const struct answer *answer)
{
    struct entry *entry = begin_count(server, answer->slot);

    if (!entry)
        return -1;
    entry->cookie = socket_cookie(server);
    entry->info = (struct connection_info){
        .type = answer->type == ANSWER_CHAINED ? CONNECTION_CHAINED : CONNECTION_DIRECT};
    if (question->type == QUESTION_INBOUND)
        entry->info.type = CONNECTION_INBOUND;
    memcpy(entry->info.target, question->target, sizeof question->target);
    return 0;
}

void connection_set_name(int server, const struct target *named)
{
    if (*named->name && find(server))
        memcpy(find(server)->info.named, named->name, sizeof named->name);
}

void connection_move_counter(int from, int outer)
{
    begin_count(outer, take_slot(from));
}

void connection_count(int outer, enum direction direction, size_t bytes)
{
    if (counters)
        counters[find(outer) ? find(outer)->slot : 0].bytes[direction] += bytes;
}

void connection_drop(struct watch *socket)
{
    end_count(take_slot(socket->fd));
    loop_close_watch(&proxy_loop, socket);
}

void connection_reset(struct watch *socket)
{
    socket_abort_on_close(socket->fd);
    connection_drop(socket);
}

void connections_list(int channel)
{
    int sent = 0;

    for (size_t fd = 0; fd < capacity && sent == 0; fd++)
        if (entries[fd] && entries[fd]->cookie && entries[fd]->cookie == socket_cookie((int)fd))
            sent = channel_send(channel, &entries[fd]->info, sizeof(struct connection_info),
                                &(struct channel_fds){{(int)fd}, 1});
    if (sent == 0)
        channel_send(channel, &(struct connection_info){.type = CONNECTION_LIST_END},
                     sizeof(struct connection_info), NULL);
    fd_close(&channel);
}
