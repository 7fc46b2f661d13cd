/*
 * Keeps the start and the end of an output stream of any length, in bounded memory, and turns them
 * into a JSON string. The bytes are copied and escaped, never interpreted. No I/O.
 */
#pragma once

#include "util/buffer.h"

#include <jansson.h>
#include <stdint.h>

enum {
    CAPTURE_MAX = 1 << 20, /* a stream up to this long is all in `head` */
};

/* A zeroed one is empty. */
struct capture {
    struct buffer head, tail;
    uint64_t length; /* with what was dropped between them */
    size_t extra;    /* room in `head` beyond CAPTURE_MAX */
};

void capture_add(struct capture *capture, const char *bytes, size_t length);
void capture_free(struct capture *capture);

/*
 * Empties it into a JSON string of at most `most` of its bytes, from both ends, with \xNN for a NUL
 * and for invalid UTF-8. Adds the number left out to `*omitted`. If `more` is to come, half a
 * character at the end stays.
 */
json_t *capture_take(struct capture *capture, size_t most, bool more, uint64_t *omitted);

/* The same, but each line that it gives, now or later, begins where one of the stream's does. */
json_t *capture_take_lines(struct capture *capture, size_t most, bool more);

/* How many of the bytes are left without a UTF-8 character that is cut short at their end. */
size_t capture_whole_characters(const char *bytes, size_t length);
