#include "executor/stream.h"

#include <errno.h>
#include <sys/param.h>
#include <unistd.h>

enum {
    CHUNK = 16 << 10,
    WINDOW = 4 * CHUNK,
    OVERDRAFT = 1 << 20, /* of streams_flush(): the most that a pipe can hold */
};

struct streams streams_new(size_t count)
{
    return (struct streams){arena_alloc(count * sizeof(struct stream)), count};
}

static bool is_open(const struct stream *self)
{
    return self->connection && self->watch.fd >= 0;
}

static void close_stream(struct stream *self)
{
    if (!is_open(self))
        return;
    loop_close_watch(self->loop, &self->watch);
    buffer_free(&self->unwritten);
    connection_send(self->connection, FRAME_END, &self->number, sizeof self->number, NULL);
}

static void send_readable(struct stream *self, int64_t overdraft)
{
    struct {
        uint32_t number;
        char bytes[CHUNK];
    } data;

    data.number = self->number;
    while (is_open(self) && self->reads && self->credit + overdraft > 0) {
        ssize_t got = read(self->watch.fd, data.bytes, MIN(CHUNK, self->credit + overdraft));
        if (got < 0 && errno == EAGAIN)
            return;
        self->credit -= got;
        if (got <= 0 || connection_send(self->connection, FRAME_DATA, &data,
                                        sizeof data.number + got, NULL) < 0)
            close_stream(self);
    }
}

static void write_received(struct stream *self)
{
    while (self->unwritten.length) {
        const size_t length = MIN(self->unwritten.length, self->room);
        errno = EFBIG;
        ssize_t written = length ? self->write(self->watch.fd, self->unwritten.data, length) : 0;
        if (written < 0 && errno == EAGAIN)
            return;
        if (written <= 0) {
            self->problem = errno;
            close_stream(self);
            return;
        }
        const uint32_t credit[] = {self->number, (uint32_t)written};
        buffer_consume(&self->unwritten, written);
        self->room -= written;
        connection_send(self->connection, FRAME_CREDIT, credit, sizeof credit, NULL);
    }
    if (self->is_ending)
        close_stream(self);
}

static int choose_events(struct stream *self)
{
    const uint32_t in = self->reads && self->credit > 0 ? EPOLLIN : 0;
    const uint32_t out = self->unwritten.length ? EPOLLOUT : 0;

    return is_open(self) ? loop_watch(self->loop, &self->watch, in | out) : 0;
}

static void advance(struct stream *self)
{
    write_received(self);
    send_readable(self, 0);
    if (choose_events(self) < 0)
        close_stream(self);
    if (self->has_advanced)
        self->has_advanced(self);
}

static void descriptor_is_ready(struct watch *watch, uint32_t events)
{
    (void)events;
    advance(OWNER_OF(watch, struct stream, watch));
}

struct stream *stream_open(struct streams *streams, uint32_t number, struct connection *connection,
                           int fd, bool reads)
{
    struct stream *self = &streams->items[number];

    *self = (struct stream){.connection = connection,
                            .loop = connection->loop,
                            .number = number,
                            .watch = {.fd = fd, .ready = descriptor_is_ready},
                            .reads = reads,
                            .credit = WINDOW,
                            .unwritten.limit = WINDOW + OVERDRAFT,
                            .room = UINT64_MAX,
                            .write = write};
    return fd < 0 || choose_events(self) < 0 ? NULL : self;
}

bool streams_take(struct streams *streams, struct frame *frame)
{
    struct unpack *in = &frame->payload;
    uint32_t number, credit = 0;

    unpack_value(in, number);
    if (frame->header.type == FRAME_CREDIT)
        unpack_value(in, credit);
    if (in->is_short || number >= streams->count || !streams->items[number].connection)
        return false;
    struct stream *self = &streams->items[number];
    /* The frame was on its way when this end closed. */
    if (!is_open(self))
        return true;
    if (frame->header.type == FRAME_DATA)
        buffer_add(&self->unwritten, in->at, in->left);
    self->is_ending |= frame->header.type == FRAME_END;
    self->credit += credit;
    if (self->unwritten.full || self->credit > WINDOW)
        return false;
    advance(self);
    return true;
}

void streams_flush(struct streams *streams)
{
    list_each (stream, streams) {
        send_readable(stream, OVERDRAFT);
        choose_events(stream);
    }
}

bool streams_are_written(const struct streams *streams)
{
    list_each (stream, streams)
        if (stream->unwritten.length)
            return false;
    return true;
}

void streams_close(struct streams *streams)
{
    list_each (stream, streams)
        close_stream(stream);
}
