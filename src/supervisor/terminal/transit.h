/*
 * Bytes between two terminals. While the caller's keeps its modes, both would edit, echo and end
 * lines, so what one has done is undone for the other.
 */
#pragma once

#include "util/buffer.h"

#include <termios.h>

/*
 * Appends to `keys` what makes a terminal in `modes` deliver this finished line, and to `echo` what
 * it will then print. A line without a newline was ended by Ctrl-D.
 */
void transit_retype(const char *line, size_t length, const struct termios *modes,
                    struct buffer *keys, struct buffer *echo);
/* Cuts `echo` out of `output`, and leaves in `echo` only what is still to come. */
void transit_drop_echo(struct buffer *output, struct buffer *echo);
/* Drops the carriage return before each newline. */
void transit_drop_returns(struct buffer *output);
