#include "net/tls/filter.h"

#include "net/tls/heads.h"

enum {
    FRAME_FINAL = 0x80,
    FRAME_RESERVED = 0x70,
    FRAME_CONTROL = 0x08,
    FRAME_OPCODE = 0x0f,
    FRAME_MASKED = 0x80,
    LENGTH_IN_2 = 126,
    LENGTH_IN_8 = 127,
};

void filter_free(struct filter *filter)
{
    buffer_free(&filter->withheld);
    buffer_free(&filter->aside);
}

void filter_begin(struct filter *filter, struct http_body body, const struct masks *masks)
{
    filter_free(filter);
    *filter = (struct filter){.masks = masks,
                              .body = body,
                              .is_chunked = body.state == BODY_CHUNK_START,
                              .withheld.limit = FILTER_LIMIT,
                              .aside.limit = TRAILERS_MAX};
}

void filter_begin_frames(struct filter *filter, const struct masks *masks)
{
    filter_begin(filter, (struct http_body){.state = BODY_UNTIL_CLOSE}, masks);
    filter->is_frames = masks != NULL;
}

static void add_frame_head(struct buffer *out, unsigned char first, uint64_t length)
{
    size_t extra = length < LENGTH_IN_2 ? 0 : length <= UINT16_MAX ? 2 : 8;
    unsigned char head[10] = {first, extra == 8   ? LENGTH_IN_8
                                     : extra == 2 ? LENGTH_IN_2
                                                  : (unsigned char)length};

    for (size_t i = 0; i < extra; i++)
        head[2 + i] = (unsigned char)(length >> 8 * (extra - 1 - i));
    buffer_add(out, head, 2 + extra);
}

/* A message's last frame keeps its shape. An earlier one goes out as what is safe of it. */
static void emit(struct filter *filter, const char *bytes, size_t length, struct buffer *out)
{
    if (!length)
        return;
    if (filter->is_chunked)
        buffer_format(out, "%zx\r\n", length);
    if (filter->is_frames && !(filter->frame.head[0] & FRAME_FINAL)) {
        add_frame_head(out, filter->frame.opcode, length);
        filter->frame.opcode = 0;
    }
    buffer_add(out, bytes, length);
    if (filter->is_chunked)
        buffer_add_string(out, "\r\n");
}

/* Masks a piece, and returns how much of it passes now. */
static size_t mask_piece(const struct filter *filter, char *bytes, size_t length, bool is_last)
{
    size_t kept = is_last ? 0 : masks_last_word(filter->masks, bytes, length);
    size_t safe = masks_apply(filter->masks, bytes, length, is_last);

    return safe < length - kept ? safe : length - kept;
}

static void carry(struct filter *filter, char *bytes, size_t length, bool is_last,
                  struct buffer *out)
{
    struct buffer *withheld = &filter->withheld;

    if (withheld->length) {
        buffer_add(withheld, bytes, length);
        size_t safe = mask_piece(filter, withheld->data, withheld->length, is_last);
        emit(filter, withheld->data, safe, out);
        buffer_consume(withheld, safe);
    } else if (length) {
        size_t safe = mask_piece(filter, bytes, length, is_last);
        emit(filter, bytes, safe, out);
        if (safe < length)
            buffer_add(withheld, bytes + safe, length - safe);
    }
}

void filter_pause(struct filter *filter, struct buffer *out)
{
    struct buffer *withheld = &filter->withheld;

    /* A WebSocket's client waits for the end of the message anyway. */
    if (!withheld->length || filter->is_frames)
        return;
    size_t safe = masks_apply(filter->masks, withheld->data, withheld->length, false);
    emit(filter, withheld->data, safe, out);
    buffer_consume(withheld, safe);
}

static void empty_aside(struct filter *filter, struct buffer *out)
{
    struct buffer *aside = &filter->aside;

    if (!aside->length)
        return;
    masks_apply(filter->masks, aside->data, aside->length, true);
    buffer_add(out, aside->data, aside->length);
    buffer_consume(aside, aside->length);
}

/* This and the next return how many bytes they took. */
static ssize_t step_body(struct filter *filter, char *bytes, size_t length, struct buffer *out)
{
    struct http_body *body = &filter->body;
    enum http_body_state state = body->state;
    bool is_counted = state == BODY_COUNTED || state == BODY_CHUNK_DATA;

    if (is_counted || state == BODY_UNTIL_CLOSE) {
        size_t run = is_counted && body->left < length ? body->left : length;
        http_body_scan(body, bytes, run);
        if (filter->copy)
            buffer_add(filter->copy, bytes, run);
        carry(filter, bytes, run, body->state == BODY_DONE, out);
        return (ssize_t)run;
    }
    if (http_body_scan(body, bytes, 1) < 0)
        return -1;
    if (state >= BODY_TRAILER_START)
        buffer_add(&filter->aside, bytes, 1);
    if (body->state == BODY_DONE) {
        if (filter->aside.full || (filter->is_request && head_is_in_trailers(&filter->aside)))
            return -1;
        carry(filter, bytes, 0, true, out);
        buffer_add_string(out, "0\r\n");
        empty_aside(filter, out);
    }
    return 1;
}

static size_t frame_head_size(const struct frame *frame)
{
    unsigned length = frame->head_length < 2 ? 0 : frame->head[1];

    return length == LENGTH_IN_8 ? 10 : length == LENGTH_IN_2 ? 4 : 2;
}

/* Reserved bits mean compression or the like, which nobody asked for and no mask sees through. */
static int begin_frame(struct filter *filter, struct buffer *out)
{
    struct frame *frame = &filter->frame;
    unsigned char first = frame->head[0];

    frame->left = frame->head_length == 2 ? frame->head[1] : 0;
    for (size_t i = 2; i < frame->head_length; i++)
        frame->left = frame->left << 8 | frame->head[i];
    if (first & FRAME_RESERVED || frame->head[1] & FRAME_MASKED || frame->left >> 62)
        return -1;
    if (first & FRAME_CONTROL) {
        add_frame_head(out, first, frame->left);
        return frame->left < LENGTH_IN_2 ? 0 : -1;
    }
    if (first & FRAME_OPCODE)
        frame->opcode = first & FRAME_OPCODE;
    if (first & FRAME_FINAL) {
        add_frame_head(out, FRAME_FINAL | frame->opcode, frame->left + filter->withheld.length);
        frame->opcode = 0;
    }
    return 0;
}

static ssize_t step_frame(struct filter *filter, char *bytes, size_t length, struct buffer *out)
{
    struct frame *frame = &filter->frame;
    size_t taken = 0;

    if (frame->head_length < frame_head_size(frame)) {
        frame->head[frame->head_length++] = bytes[taken++];
        if (frame->head_length < frame_head_size(frame))
            return 1;
        if (begin_frame(filter, out) < 0)
            return -1;
    }
    size_t run = frame->left < length - taken ? frame->left : length - taken;
    frame->left -= run;
    if (frame->head[0] & FRAME_CONTROL)
        buffer_add(&filter->aside, bytes + taken, run);
    else
        carry(filter, bytes + taken, run, !frame->left && frame->head[0] & FRAME_FINAL, out);
    if (!frame->left) {
        empty_aside(filter, out);
        frame->head_length = 0;
    }
    return (ssize_t)(taken + run);
}

ssize_t filter_feed(struct filter *filter, char *bytes, size_t length, struct buffer *out)
{
    size_t at = 0;

    while (at < length && filter->body.state != BODY_DONE) {
        ssize_t taken =
            (filter->is_frames ? step_frame : step_body)(filter, bytes + at, length - at, out);
        if (taken < 0 || filter->withheld.full || filter->aside.full || out->full) {
            filter->body.state = BODY_BROKEN;
            return -1;
        }
        at += taken;
    }
    return (ssize_t)at;
}

bool filter_end(struct filter *filter, struct buffer *out)
{
    if (filter->body.state != BODY_UNTIL_CLOSE)
        return false;
    if (!filter->is_frames)
        carry(filter, NULL, 0, true, out);
    if (filter->is_chunked)
        buffer_add_string(out, "0\r\n\r\n");
    filter->body.state = BODY_DONE;
    return true;
}
