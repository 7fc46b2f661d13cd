/*
 * Formats the log's events as lines for a person. Between two flushes, similar events of a step are
 * folded into one row, so that the step fits a screen. Memory is bounded. No I/O.
 */
#pragma once

#include <jansson.h>
#include <stdbool.h>

struct timeline;

/* `print` gets unescaped lines. With `full`, nothing is folded or cut. In the arena. */
struct timeline *timeline_new(void (*print)(const char *line), bool full);
void timeline_free(struct timeline *timeline);

/* Notes a step's `start` for its heading, also where that event itself is not to be shown. */
void timeline_note_start(struct timeline *timeline, json_t *start);
void timeline_add(struct timeline *timeline, json_t *event);
void timeline_flush(struct timeline *timeline);
