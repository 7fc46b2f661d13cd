/*
 * Follows the escape sequences in a step's output, as far as is needed to show a page of sbx's own
 * and then put the screen back. The page is legible even if the step misleads this. No I/O.
 */
#pragma once

#include "util/buffer.h"

/* A zeroed one is an ordinary screen. */
struct screen {
    bool is_alternate, hides_cursor, does_not_wrap;
    char margins[32];  /* the sequence that set the scrolling region, or "" */
    char sequence[32]; /* one that the output has begun and not finished */
    size_t length;
};

void screen_follow(struct screen *screen, const char *bytes, size_t length);
/* Appends what gives room in a known state: an empty page, or `in_line`, the lines below. */
void screen_enter(const struct screen *screen, bool in_line, struct buffer *out);
/* Appends what undoes that. On the alternate screen, the program must then draw again. */
void screen_leave(const struct screen *screen, bool in_line, struct buffer *out);
