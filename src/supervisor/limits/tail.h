/*
 * The last of a step's output, for `explain = errors`. It lies in memory that the supervisor shares
 * with the relay of the output. Each stream has one writer.
 */
#pragma once

#include "util/buffer.h"

enum tail_stream {
    TAIL_STDOUT,
    TAIL_STDERR,
    TAIL_TERMINAL,
    TAIL_STREAMS,
};

enum {
    TAIL_BYTES = 32768, /* of each stream */
};

/* Before the relay is forked. Without it nothing is kept. Returns -1 and errno. */
int tail_begin(void);
bool tail_is_kept(void);
void tail_add(enum tail_stream stream, const char *bytes, size_t length);
/* Appends each stream's bytes, and a newline after them. */
void tail_read(struct buffer *text);
