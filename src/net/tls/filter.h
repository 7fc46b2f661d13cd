/*
 * Passes a body, or a server's WebSocket frames, through the masks that hide secrets. The framing
 * is taken off and written afresh, so a secret cannot hide across a chunk's boundary, and odd
 * framing goes no further. No I/O.
 */
#pragma once

#include "net/parse/http_body.h"
#include "net/parse/mask.h"
#include "util/buffer.h"

enum {
    FILTER_LIMIT = 1 << 20, /* of what is withheld, and so of one piece */
    TRAILERS_MAX = 65536,
};

struct filter {
    const struct masks *masks; /* or NULL */
    struct http_body body;
    bool is_request;     /* for the caller to set: its trailers are checked */
    struct buffer *copy; /* for the caller to set: it gets the content too, unmasked */
    bool is_chunked, is_frames;
    struct buffer withheld; /* content that could be the start of a secret */
    struct buffer aside;    /* trailers, or a control frame's content */
    struct frame {
        unsigned char head[10];
        size_t head_length;
        uint64_t left;
        unsigned char opcode; /* for the next frame of the message that goes out */
    } frame;
};

/* These take a zeroed or used filter. It is done once `body.state` is BODY_DONE. */
void filter_begin(struct filter *filter, struct http_body body, const struct masks *masks);
/* With no masks the frames pass as they are, since their sender may then have been let compress. */
void filter_begin_frames(struct filter *filter, const struct masks *masks);

/* Appends to `out`, and may change `bytes`. Returns how many it took, or -1 if malformed. */
ssize_t filter_feed(struct filter *filter, char *bytes, size_t length, struct buffer *out);
/* The source has been silent for a while: passes on what is withheld and is not a secret's start.
 */
void filter_pause(struct filter *filter, struct buffer *out);
/* The source has closed. Returns whether that is how this body ends. */
bool filter_end(struct filter *filter, struct buffer *out);
void filter_free(struct filter *filter);
