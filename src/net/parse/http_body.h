/* Finds where an HTTP/1 body ends, however its bytes are cut up. It keeps none of them. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

enum direction {
    UPLOAD, /* from the step */
    DOWNLOAD,
    DIRECTIONS,
};

/* Plain data, so a copy can look ahead. A zeroed one is an empty body. */
struct http_body {
    enum http_body_state {
        BODY_DONE,
        BODY_COUNTED,
        BODY_UNTIL_CLOSE,
        BODY_CHUNK_START,
        BODY_CHUNK_SIZE,
        BODY_CHUNK_BLANKS,
        BODY_CHUNK_EXTENSION,
        BODY_CHUNK_SIZE_LF,
        BODY_CHUNK_DATA,
        BODY_CHUNK_DATA_CR,
        BODY_CHUNK_DATA_LF,
        BODY_TRAILER_START,
        BODY_TRAILER_NAME,
        BODY_TRAILER,
        BODY_TRAILER_LF,
        BODY_LAST_LF,
        BODY_BROKEN,
    } state;
    uint64_t left;
};

/* Returns how many of these bytes belong to the body, or -1 if its chunks are malformed. */
ssize_t http_body_scan(struct http_body *body, const char *bytes, size_t length);
