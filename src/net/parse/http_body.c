#include "net/parse/http_body.h"

#include <ctype.h>
#include <stdbool.h>

static enum http_body_state expect(bool holds, enum http_body_state next)
{
    return holds ? next : BODY_BROKEN;
}

/* A line ends in CR LF and nothing else: servers differ on what a bare one means. */
static enum http_body_state in_line(unsigned char byte, enum http_body_state line,
                                    enum http_body_state end)
{
    return byte == '\r' ? end : expect(byte == '\t' || !iscntrl(byte), line);
}

static enum http_body_state after_size(unsigned char byte)
{
    if (byte == ' ' || byte == '\t')
        return BODY_CHUNK_BLANKS;
    return byte == ';' ? BODY_CHUNK_EXTENSION : expect(byte == '\r', BODY_CHUNK_SIZE_LF);
}

/* A server that knows no trailers reads them as the next request, so none may look like one. */
static enum http_body_state in_trailer_name(unsigned char byte)
{
    return expect(isalnum(byte) || byte == '-' || byte == '_' || byte == '.', BODY_TRAILER_NAME);
}

static enum http_body_state next_state(struct http_body *body, unsigned char byte)
{
    switch (body->state) {
    case BODY_CHUNK_START:
    case BODY_CHUNK_SIZE:
        if (!isxdigit(byte))
            return expect(body->state == BODY_CHUNK_SIZE, after_size(byte));
        body->left = body->left * 16 + (isdigit(byte) ? byte - '0' : tolower(byte) - 'a' + 10);
        return expect(body->left >> 56 == 0, BODY_CHUNK_SIZE);
    case BODY_CHUNK_BLANKS:
        return after_size(byte);
    case BODY_CHUNK_EXTENSION:
        return in_line(byte, BODY_CHUNK_EXTENSION, BODY_CHUNK_SIZE_LF);
    case BODY_CHUNK_SIZE_LF:
        return expect(byte == '\n', body->left ? BODY_CHUNK_DATA : BODY_TRAILER_START);
    case BODY_CHUNK_DATA_CR:
        return expect(byte == '\r', BODY_CHUNK_DATA_LF);
    case BODY_CHUNK_DATA_LF:
        return expect(byte == '\n', BODY_CHUNK_START);
    case BODY_TRAILER_START:
        return byte == '\r' ? BODY_LAST_LF : in_trailer_name(byte);
    case BODY_TRAILER_NAME:
        return byte == ':' ? BODY_TRAILER : in_trailer_name(byte);
    case BODY_TRAILER:
        return in_line(byte, BODY_TRAILER, BODY_TRAILER_LF);
    case BODY_TRAILER_LF:
        return expect(byte == '\n', BODY_TRAILER_START);
    case BODY_LAST_LF:
        return expect(byte == '\n', BODY_DONE);
    default:
        return BODY_BROKEN;
    }
}

ssize_t http_body_scan(struct http_body *body, const char *bytes, size_t length)
{
    size_t at = 0;

    if (body->state == BODY_UNTIL_CLOSE)
        return (ssize_t)length;
    while (at < length && body->state != BODY_DONE && body->state != BODY_BROKEN) {
        if (body->state != BODY_COUNTED && body->state != BODY_CHUNK_DATA) {
            body->state = next_state(body, bytes[at++]);
            continue;
        }
        size_t run = body->left < length - at ? body->left : length - at;
        at += run;
        body->left -= run;
        if (!body->left)
            body->state = body->state == BODY_COUNTED ? BODY_DONE : BODY_CHUNK_DATA_CR;
    }
    return body->state == BODY_BROKEN ? -1 : (ssize_t)at;
}
