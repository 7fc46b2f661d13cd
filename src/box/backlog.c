#include "box/backlog.h"

#include "util/channel.h"
#include "util/loop.h"
#include "util/pack.h"

#include <errno.h>
#include <poll.h>
#include <string.h>

enum {
    MOST_CHATTER = 1 << 20,
};

void backlog_add(struct buffer *waiting, const struct box_note *note)
{
    size_t length = sizeof *note, before = waiting->length;

    while (length && !((const char *)note)[length - 1])
        length--;
    /* The notes that a step waits for, or needs for its verdict, always have room. */
    waiting->limit = 2 * (size_t)MOST_CHATTER;
    if ((note->type == NOTE_SAY || note->type == NOTE_DENIAL) && before > MOST_CHATTER)
        return;
    pack_bytes(waiting, note, length);
    if (waiting->full)
        waiting->length = before;
    waiting->full = false;
}

void backlog_send(struct buffer *waiting, int socket, int patience_ms)
{
    struct unpack rest = {.at = waiting->data, .left = waiting->length};
    uint64_t deadline = clock_ms() + patience_ms;

    while (rest.left) {
        struct unpack next = rest;
        struct box_note note = {0};
        size_t length;
        const void *bytes = unpack_bytes(&next, &length);
        uint64_t now = clock_ms();

        memcpy(&note, bytes, length);
        if (channel_send(socket, &note, sizeof note, NULL) == 0 || errno != EAGAIN)
            rest = next;
        else if (now >= deadline ||
                 poll(&(struct pollfd){socket, POLLOUT, 0}, 1, (int)(deadline - now)) == 0)
            break;
    }
    if (rest.left)
        buffer_consume(waiting, waiting->length - rest.left);
    else
        buffer_free(waiting);
}
