/*
 * Streams of bytes within a connection, for a terminal or a file that cannot be passed as a
 * descriptor. Each end joins a stream to a descriptor of its own, and the same code serves both.
 *
 * A sender may have only a window's worth of bytes on the way. The receiver gives credit back as it
 * writes them out, so a stalled reader holds up its own stream and no other frame. Every payload
 * starts with the stream's number: FRAME_DATA goes on with bytes, FRAME_CREDIT with a count, and
 * FRAME_END says that the sender has closed its descriptor.
 */
#pragma once

#include "executor/protocol.h"

enum {
    TERMINAL_STREAM = 0,
};

struct stream {
    struct connection *connection; /* NULL if the stream was never opened */
    struct loop *loop;
    uint32_t number;
    struct watch watch; /* its `fd` is -1 once the stream is closed */
    bool reads, is_ending;
    int64_t credit;
    struct buffer unwritten;
    uint64_t room; /* bytes that may still be written. The stream is closed at the next. */
    int problem;   /* the errno value of a write that has failed, or 0 */
    ssize_t (*write)(int fd, const void *bytes, size_t length);
    void (*has_advanced)(struct stream *self); /* or NULL */
};

/* Indexed by their numbers. The items do not move. */
struct streams {
    struct stream *items;
    size_t count;
};

struct streams streams_new(size_t count);
/*
 * Takes over `fd`, which must be a regular file or must not block. Unless it `reads`, it is only
 * written. The connection must be in a loop. Returns NULL and errno on failure.
 */
struct stream *stream_open(struct streams *streams, uint32_t number, struct connection *connection,
                           int fd, bool reads);
/* Obeys a frame of a stream. Returns false if the peer has broken the rules. */
bool streams_take(struct streams *streams, struct frame *frame);
/* Sends what can be read right now, beyond the window too, so that it arrives before an exit. */
void streams_flush(struct streams *streams);
bool streams_are_written(const struct streams *streams);
void streams_close(struct streams *streams);
