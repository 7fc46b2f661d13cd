/*
 * Framed messages over a socket: the one codec by which sbx talks to an executor and to a box's
 * daemon. A frame is a header and a payload of the length that the header gives, so it needs no
 * more than a stream of bytes. On a UNIX socket it can also carry descriptors (SCM_RIGHTS).
 *
 * The peer may be hostile or stalled. So what is read is bounded and checked, and sending never
 * waits: what the socket has no room for is queued. Calls return -1 and errno.
 */
#pragma once

#include "util/buffer.h"
#include "util/channel.h"
#include "util/loop.h"
#include "util/pack.h"

/* This shape never changes, so that any two versions of sbx can tell that they differ. */
struct frame_header {
    uint32_t version, type, length, fd_count;
};

struct frame {
    struct frame_header header;
    struct unpack payload;  /* lasts until the next frame is read */
    struct channel_fds fds; /* the receiver's to close */
};

struct connection {
    struct watch watch; /* its `fd` is the socket, or -1 */
    uint32_t version;   /* of the frames that are sent. The receiver checks that of each frame. */
    size_t most;        /* bytes in a payload that is received */
    struct loop *loop;
    /* At the end `frame` is NULL, with errno 0 if the peer has just gone. It may free `self`. */
    void (*received)(struct connection *self, struct frame *frame);
    struct timer next_frame;
    struct buffer inbox, outbox;
    size_t taken;           /* bytes of the inbox */
    struct channel_fds fds; /* that have come ahead of their frame */
};

/* Takes over `fd`. */
struct connection connection_new(int fd, uint32_t version, size_t most);
/* From now on the loop sends what is queued, and hands each frame to `received`. */
int connection_watch(struct connection *self, struct loop *loop,
                     void (*received)(struct connection *, struct frame *));
void connection_unwatch(struct connection *self);
void connection_close(struct connection *self);

/* `fds` may be NULL. They cannot be queued, so with them it fails with EAGAIN if anything is. */
int connection_send(struct connection *self, uint32_t type, const void *payload, size_t length,
                    const struct channel_fds *fds);
/* The same for a payload that was packed, which fails with E2BIG if it has passed its limit. */
int connection_send_pack(struct connection *self, uint32_t type, const struct buffer *payload,
                         const struct channel_fds *fds);

/* These wait, and fail with ETIMEDOUT after `patience_ms`, unless that is -1. */
int connection_flush(struct connection *self, int patience_ms);
/* Returns 1 for a frame, and 0 once the peer has gone. */
int connection_wait(struct connection *self, struct frame *frame, int patience_ms);
