/*
 * A socket passes through many owners and any of them may close it. So nobody strikes an entry out:
 * it is kept by descriptor, and the socket's cookie tells whether it still means the same one.
 */
#include "net/proxy/ledger.h"

#include "net/sockets.h"
#include "util/channel.h"
#include "util/fd.h"

#include <stdlib.h>
#include <string.h>

struct entry {
    uint64_t cookie;
    struct connection_info info;
};

static struct entry **entries;
static size_t capacity;

static struct entry *entry_for(size_t fd)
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
        entries[fd] = malloc(sizeof(struct entry));
    return entries[fd];
}

int ledger_note(int server, const struct question *question, bool is_chained)
{
    struct entry *entry = entry_for(server);

    if (!entry)
        return -1;
    entry->cookie = socket_cookie(server);
    entry->info =
        (struct connection_info){.type = question->type == QUESTION_INBOUND ? CONNECTION_INBOUND
                                         : is_chained                       ? CONNECTION_CHAINED
                                                                            : CONNECTION_DIRECT};
    memcpy(entry->info.target, question->target, sizeof question->target);
    return 0;
}

void ledger_note_name(int server, const struct target *named)
{
    if (named && *named->name && (size_t)server < capacity && entries[server])
        memcpy(entries[server]->info.named, named->name, sizeof named->name);
}

void ledger_show(int channel)
{
    int sent = 0;

    for (size_t fd = 0; fd < capacity && sent == 0; fd++)
        if (entries[fd] && entries[fd]->cookie == socket_cookie((int)fd))
            sent = channel_send(channel, &entries[fd]->info, sizeof(struct connection_info),
                                &(struct channel_fds){{(int)fd}, 1});
    if (sent == 0)
        channel_send(channel, &(struct connection_info){.type = CONNECTION_LIST_END},
                     sizeof(struct connection_info), NULL);
    fd_close(&channel);
}
