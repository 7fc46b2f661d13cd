/* Names as people type them, and the nearest valid one for a name that is wrong. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Equal but for letter case and _ in place of -. */
bool spelling_same(const char *typed, const char *name);

/* Set `typed`, offer every valid name, then read `nearest`: NULL if none is a likely meaning. */
struct spelling {
    const char *typed;
    const char *nearest;
    size_t distance;
};

void spelling_offer(struct spelling *spelling, const char *name);
/* " (did you mean PREFIXname?)", or "". */
const char *spelling_hint(const struct spelling *spelling, const char *prefix);
