/*
 * Finds the lines in which two texts differ, and groups them into the hunks of a unified diff. It
 * does no I/O, and its time is bounded whatever a step wrote.
 */
#pragma once

#include "util/arena.h"
#include "util/buffer.h"

enum {
    LINES_CONTEXT = 3, /* unchanged lines on each side of a hunk */
};

struct line {
    const char *text;
    size_t length; /* with the newline, if it has one */
    char sign;     /* ' ', '-' or '+' */
};

struct line_diff {
    LIST(struct line) lines; /* of both texts, in a patch's order. They point into the texts. */
    size_t insertions, deletions;
};

/* The fewest changes, unless finding them would take long: then more, and still right. */
struct line_diff lines_compare(const char *old, size_t old_length, const char *new,
                               size_t new_length);

struct hunk {
    size_t first, end;                                 /* in `lines` */
    size_t old_start, old_count, new_start, new_count; /* the starts count from 0 */
};

/* Steps to the next hunk, from a zeroed one at first. Returns 0 after the last. */
int lines_next_hunk(const struct line_diff *diff, struct hunk *hunk);
/* The hunk of the lines from `first` to `end`. Its context stops at any other change. */
struct hunk lines_hunk_around(const struct line_diff *diff, size_t first, size_t end);
/* Appends all the hunks as in a unified diff, unescaped. */
void lines_write_hunks(const struct line_diff *diff, struct buffer *out);
