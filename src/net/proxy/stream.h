/* Reading and writing for the proxy's states that must look at the bytes. Nothing here blocks. */
#pragma once

#include "net/parse/http_body.h"
#include "net/proxy/budget.h"
#include "util/buffer.h"

enum stream_result {
    STREAM_MOVED,
    STREAM_DRY,     /* the source has nothing now */
    STREAM_BLOCKED, /* the sink has no room now */
    STREAM_ENDED,   /* the source has closed */
    STREAM_BROKEN,  /* the source was reset, or is malformed */
    STREAM_REFUSED, /* the sink takes nothing more */
};

/*
 * Appends to an HTTP head, and takes nothing from beyond its blank line. MOVED once it is whole, or
 * has passed the buffer's limit.
 */
enum stream_result stream_read_head(int from, struct buffer *head);
/* Sends what `out` holds, which came from `from`. MOVED once it is empty. */
enum stream_result stream_flush(struct buffer *out, int from, int to, enum direction direction);
/* Passes on some of a body. Only what the sink took leaves the source. A sink of -1 drops it. */
enum stream_result stream_copy(int from, int to, struct http_body *body, enum direction direction);

/* Closes it so. */
void stream_reset(int socket);
