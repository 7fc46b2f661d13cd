#include "util/connection.h"

#include "util/fd.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/param.h>

enum {
    /* The most that one call sends or reads. A SOCK_SEQPACKET socket would cut a longer read. */
    CHUNK = 32 << 10,
};

/* Returns the size of the frame at the start of some bytes, 0 if more must come, or -1. */
static ssize_t frame_parse(const char *bytes, size_t length, size_t most, struct frame *frame)
{
    struct frame_header *header = &frame->header;

    if (length < sizeof *header)
        return 0;
    memcpy(header, bytes, sizeof *header);
    if (header->length > most || header->fd_count > CHANNEL_MAX_FDS)
        return -1;
    if (length - sizeof *header < header->length)
        return 0;
    frame->payload = (struct unpack){.at = bytes + sizeof *header, .left = header->length};
    return (ssize_t)(sizeof *header + header->length);
}

struct connection connection_new(int fd, uint32_t version, size_t most)
{
    return (struct connection){.watch.fd = fd,
                               .version = version,
                               .most = most,
                               .inbox.limit = most + (size_t)2 * CHUNK,
                               .outbox.limit = (size_t)2 * PACK_LIMIT};
}

static int choose_events(struct connection *self)
{
    if (!self->loop)
        return 0;
    return loop_watch(self->loop, &self->watch, EPOLLIN | (self->outbox.length ? EPOLLOUT : 0));
}

/* Sends what the socket has room for. `fds` go with the first byte, or not at all. */
static int send_queued(struct connection *self, const struct channel_fds *fds)
{
    size_t done = 0;
    ssize_t sent = 0;

    while (done < self->outbox.length && sent >= 0) {
        sent = channel_write(self->watch.fd, self->outbox.data + done,
                             MIN(self->outbox.length - done, CHUNK), done ? NULL : fds);
        done += MAX(sent, 0);
    }
    const int problem = errno;
    const bool has_failed = sent < 0 && (problem != EAGAIN || (fds && !done));
    buffer_consume(&self->outbox, has_failed ? self->outbox.length : done);
    choose_events(self);
    errno = problem;
    return has_failed ? -1 : 0;
}

int connection_send(struct connection *self, uint32_t type, const void *payload, size_t length,
                    const struct channel_fds *fds)
{
    const uint32_t fd_count = fds ? (uint32_t)fds->count : 0;
    const struct frame_header header = {self->version, type, (uint32_t)length, fd_count};
    const size_t queued = self->outbox.length;

    errno = EAGAIN;
    if (fd_count && queued)
        return -1;
    buffer_add(&self->outbox, &header, sizeof header);
    if (length)
        buffer_add(&self->outbox, payload, length);
    if (!self->outbox.full)
        return send_queued(self, fd_count ? fds : NULL);
    self->outbox.length = queued;
    self->outbox.full = false;
    errno = ENOBUFS;
    return -1;
}

int connection_send_pack(struct connection *self, uint32_t type, const struct buffer *payload,
                         const struct channel_fds *fds)
{
    errno = E2BIG;
    return payload->full ? -1 : connection_send(self, type, payload->data, payload->length, fds);
}

/* Returns 1 for bytes, and 0 at the end of them. */
static int fill_inbox(struct connection *self)
{
    static char chunk[CHUNK]; /* on the stack, its probes would fault each of its pages in */
    ssize_t got = channel_read(self->watch.fd, chunk, sizeof chunk, &self->fds);

    if (got <= 0)
        return (int)got;
    buffer_consume(&self->inbox, self->taken);
    self->taken = 0;
    buffer_add(&self->inbox, chunk, got);
    errno = ENOMEM;
    return self->inbox.full ? -1 : 1;
}

static ssize_t parse_next(const struct connection *self, struct frame *frame)
{
    return frame_parse(buffer_string(&self->inbox) + self->taken, self->inbox.length - self->taken,
                       self->most, frame);
}

/* Reads only if no whole frame has come yet. As connection_wait(), but it fails with EAGAIN. */
static int take_frame(struct connection *self, struct frame *frame)
{
    struct channel_fds *fds = &self->fds;
    ssize_t size;

    while ((size = parse_next(self, frame)) == 0) {
        int got = fill_inbox(self);
        if (got <= 0)
            return got;
    }
    errno = EPROTO;
    if (size < 0 || frame->header.fd_count > fds->count)
        return -1;
    self->taken += size;
    frame->fds.count = frame->header.fd_count;
    fds->count -= frame->fds.count;
    memcpy(frame->fds.items, fds->items, frame->fds.count * sizeof(int));
    memmove(fds->items, fds->items + frame->fds.count, fds->count * sizeof(int));
    /* The socket will not announce frames that have been read from it already. */
    if (self->loop && self->taken < self->inbox.length)
        loop_after(self->loop, &self->next_frame, 0);
    return 1;
}

static void deliver(struct connection *self)
{
    struct frame frame;
    int got = take_frame(self, &frame);

    if (got < 0 && errno == EAGAIN)
        return;
    const int problem = got < 0 ? errno : 0;
    if (got <= 0)
        connection_unwatch(self);
    errno = problem;
    self->received(self, got > 0 ? &frame : NULL);
}

/* It reads nothing more, or a peer that floods would keep the loop from all its other events. */
static void next_frame_is_due(struct timer *timer)
{
    struct connection *self = OWNER_OF(timer, struct connection, next_frame);

    if (parse_next(self, &(struct frame){0}) != 0)
        deliver(self);
}

static void socket_is_ready(struct watch *watch, uint32_t events)
{
    struct connection *self = OWNER_OF(watch, struct connection, watch);

    if (events & EPOLLOUT)
        send_queued(self, NULL);
    if (events != EPOLLOUT)
        deliver(self);
}

int connection_watch(struct connection *self, struct loop *loop,
                     void (*received)(struct connection *, struct frame *))
{
    self->loop = loop;
    self->received = received;
    self->watch.ready = socket_is_ready;
    self->next_frame.expired = next_frame_is_due;
    if (self->taken < self->inbox.length)
        loop_after(loop, &self->next_frame, 0);
    return choose_events(self);
}

void connection_unwatch(struct connection *self)
{
    if (self->loop)
        loop_watch(self->loop, &self->watch, 0);
    loop_cancel(&self->next_frame);
    self->loop = NULL;
}

void connection_close(struct connection *self)
{
    connection_unwatch(self);
    fd_close(&self->watch.fd);
    channel_close_fds(&self->fds);
    buffer_free(&self->inbox);
    buffer_free(&self->outbox);
    self->taken = 0;
}

/* Waits for `events`, and meanwhile sends what is queued. */
static int await_socket(struct connection *self, short events, uint64_t began_ms, int patience_ms)
{
    struct pollfd wait = {self->watch.fd, (short)(events | (self->outbox.length ? POLLOUT : 0)), 0};
    const int64_t left_ms = patience_ms - (int64_t)(clock_ms() - began_ms);

    errno = ETIMEDOUT;
    if (patience_ms >= 0 && left_ms <= 0)
        return -1;
    if (poll(&wait, 1, patience_ms < 0 ? -1 : (int)left_ms) < 0 && errno != EINTR)
        return -1;
    /* A reader goes on after a failure: a peer that has gone may have said why. */
    return send_queued(self, NULL) < 0 && !events ? -1 : 0;
}

int connection_flush(struct connection *self, int patience_ms)
{
    for (const uint64_t began_ms = clock_ms(); self->outbox.length;)
        if (await_socket(self, 0, began_ms, patience_ms) < 0)
            return -1;
    return 0;
}

int connection_wait(struct connection *self, struct frame *frame, int patience_ms)
{
    const uint64_t began_ms = clock_ms();
    int got;

    while ((got = take_frame(self, frame)) < 0 && errno == EAGAIN)
        if (await_socket(self, POLLIN, began_ms, patience_ms) < 0)
            return -1;
    return got;
}
