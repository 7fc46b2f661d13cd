#include "net/proxy/stream.h"

#include "net/proxy/tally.h"
#include "util/fd.h"

#include <errno.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <string.h>
#include <sys/socket.h>

enum {
    HEAD_STEP = 4096,
    STATE_CLOSED = 7, /* TCP_CLOSE, whose header clashes with the one that has all of tcp_info */
};

static char scratch[131072];

static enum stream_result no_bytes(ssize_t got)
{
    return got == 0 ? STREAM_ENDED : errno == EAGAIN ? STREAM_DRY : STREAM_BROKEN;
}

static enum stream_result no_room(void)
{
    return errno == EAGAIN ? STREAM_BLOCKED : STREAM_REFUSED;
}

static bool ends_in_blank_line(const struct buffer *head)
{
    const char *end = buffer_string(head) + head->length;

    return (head->length >= 2 && memcmp(end - 2, "\n\n", 2) == 0) ||
           (head->length >= 3 && memcmp(end - 3, "\n\r\n", 3) == 0);
}

enum stream_result stream_read_head(int from, struct buffer *head)
{
    while (!head->full && !ends_in_blank_line(head)) {
        ssize_t got = recv(from, scratch, HEAD_STEP, MSG_PEEK), taken = 0;
        if (got <= 0)
            return no_bytes(got);
        while (taken < got && !head->full && !ends_in_blank_line(head)) {
            const char *line = scratch + taken, *newline = memchr(line, '\n', got - taken);
            ssize_t length = newline ? newline + 1 - line : got - taken;
            /* Some clients send a spare line end after a body. */
            if (head->length || !newline || length > 2 || !strchr("\r\n", *line))
                buffer_add(head, line, length);
            taken += length;
        }
        recv(from, scratch, taken, MSG_TRUNC);
        /* Spare line ends fill no buffer, so a flood of them would never leave this loop. */
        if (!head->length && !head->full)
            return STREAM_DRY;
    }
    return STREAM_MOVED;
}

enum stream_result stream_flush(struct buffer *out, int from, int to, enum direction direction)
{
    while (out->length) {
        ssize_t sent = budget_send(direction, from, to, out->data, out->length);
        if (sent < 0)
            return no_room();
        buffer_consume(out, sent);
    }
    buffer_free(out);
    return STREAM_MOVED;
}

enum stream_result stream_copy(int from, int to, struct http_body *body, enum direction direction)
{
    struct http_body ahead = *body;
    ssize_t got = recv(from, scratch, sizeof scratch, MSG_PEEK);

    if (got <= 0)
        return no_bytes(got);
    ssize_t length = http_body_scan(&ahead, scratch, got);
    if (length < 0)
        return STREAM_BROKEN;
    ssize_t sent = to < 0 ? length : budget_send(direction, from, to, scratch, length);
    if (sent < 0)
        return no_room();
    http_body_scan(body, scratch, sent);
    recv(from, scratch, sent, MSG_TRUNC);
    return STREAM_MOVED;
}

void stream_reset(int socket)
{
    socket_abort_on_close(socket);
    tally_end(socket);
    fd_close(&socket);
}
