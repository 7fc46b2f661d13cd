/*
 * However a message is framed and cut up, what comes out is well framed, has the same content, and
 * holds no secret. The first byte of an input gives the size of the pieces.
 */
#include "fuzz.h"
#include "net/tls/filter.h"
#include "net/tls/heads.h"

#include <stdlib.h>
#include <string.h>

#define REAL "SECRET/7"
#define SHOWN "zzzzyyyy"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static const struct mask secret = {REAL, SHOWN, sizeof REAL - 1};
static struct mask spellings[MASK_SPELLINGS];
static struct masks masks = {.items = spellings};

static bool holds(const struct buffer *text, const struct mask *mask)
{
    return memmem(buffer_string(text), text->length, mask->real, mask->length);
}

static bool holds_any(const struct buffer *text)
{
    for (size_t i = 0; i < masks.count; i++)
        if (holds(text, &masks.items[i]))
            return true;
    return false;
}

/* Returns whether the body ends with the last byte. */
static bool read_body(struct http_body body, const char *bytes, size_t size, struct buffer *content)
{
    for (size_t at = 0; at < size; at++) {
        if (body.state == BODY_COUNTED || body.state == BODY_CHUNK_DATA ||
            body.state == BODY_UNTIL_CLOSE)
            buffer_add(content, bytes + at, 1);
        require(http_body_scan(&body, bytes + at, 1) == 1);
    }
    return body.state == BODY_DONE || body.state == BODY_UNTIL_CLOSE;
}

/* A line end follows each message. Returns whether one ends with the last byte. */
static bool read_frames(const char *bytes, size_t size, struct buffer *content)
{
    const uint8_t *at = (const uint8_t *)bytes, *end = at + size;
    bool is_whole = true;

    while (at < end) {
        size_t head = end - at < 2 ? 2 : at[1] == 127 ? 10 : at[1] == 126 ? 4 : 2;
        if ((size_t)(end - at) < head)
            return false;
        uint64_t length = head == 2 ? at[1] : 0, left = end - at - head;
        for (size_t i = 2; i < head; i++)
            length = length << 8 | at[i];
        if (!(*at & 0x08)) {
            buffer_add(content, at + head, length < left ? length : left);
            is_whole = *at & 0x80 && length <= left;
            buffer_add(content, "\n", is_whole);
        }
        if (length > left)
            return false;
        at += head + length;
    }
    return is_whole;
}

static void check_filter(struct filter *filter, const char *bytes, size_t size, size_t piece)
{
    const struct http_body body = filter->body;
    BUFFER(copy, size);
    BUFFER(out, FILTER_LIMIT);
    BUFFER(before, FILTER_LIMIT);
    BUFFER(after, FILTER_LIMIT);
    size_t at = 0;

    buffer_add(&copy, bytes, size);
    for (ssize_t taken = 1; at < size && taken > 0; at += taken > 0 ? taken : 0) {
        if (at % 3 == 0)
            filter_pause(filter, &out);
        taken = filter_feed(filter, copy.data + at, size - at < piece ? size - at : piece, &out);
    }
    bool is_broken = filter->body.state == BODY_BROKEN;
    filter_end(filter, &out);
    filter_free(filter);

    bool is_whole =
        filter->is_frames ? read_frames(bytes, at, &before) : read_body(body, bytes, at, &before);
    bool ends = filter->is_frames ? read_frames(buffer_string(&out), out.length, &after)
                                  : read_body(body, buffer_string(&out), out.length, &after);
    require(!holds(&after, &secret));
    if (is_broken)
        return;
    require(filter->is_frames || ends == is_whole);
    require(is_whole ? ends && after.length == before.length : after.length <= before.length);
    require(holds_any(&before) ||
            memcmp(buffer_string(&before), buffer_string(&after), after.length) == 0);
}

/* The server must find the request that was checked, with a secret only among its headers. */
static void check_request(const struct http_request *request)
{
    BUFFER(basic, FILTER_LIMIT);
    BUFFER(out, FILTER_LIMIT);
    struct handshake handshake = {0};
    struct rewrite rewrite = {.secrets = &secret,
                              .served = 1,
                              .host = "a.test",
                              .handshake = &handshake,
                              .basic = &basic};
    const struct http_head *head = &request->head;
    struct http_request sent;
    struct error error;

    head_find_override(head);
    head_rewrite_request(request, &rewrite, &out);
    require(http_origin_request_parse(out.data, out.length, &sent, &error) == 1);
    require(sent.head.length == out.length && sent.head.body.state == head->body.state &&
            sent.head.body.left == head->body.left);
    require(request->target.port || (sent.head.line.length == head->line.length &&
                                     memcmp(out.data, head->line.at, head->line.length) == 0));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static char room[sizeof REAL * MASK_ROOM];
    struct filter filter = {0};
    struct http_request request;
    struct http_head head;
    struct error error;

    if (!masks.count)
        masks_add(&masks, &secret, room);
    if (!size-- || size > HTTP_HEAD_MAX)
        return 0;
    const char *bytes = (const char *)data + 1;
    size_t piece = *data % 32 + 1;

    if (http_origin_request_parse(bytes, size, &request, &error) > 0 && !request.is_connect)
        check_request(&request);
    if (http_response_parse(bytes, size, false, &head, &error) > 0) {
        head_is_encoded(&head);
        head_accepts(&head, &(struct handshake){0});
        if (head_is_websocket(&head))
            filter_begin_frames(&filter, &masks);
        else
            filter_begin(&filter, head.body, &masks);
        filter.is_request = piece % 2;
        check_filter(&filter, bytes + head.length, size - head.length, piece);
    }
    return 0;
}
