/* What approving a held item would change, for the user to read. */
#pragma once

#include "guard/trust/held.h"

enum {
    HELD_MOST_SHOWN_BYTES = 4 << 20,
};

/*
 * Appends the hunks of a unified diff, with secrets masked and all but tabs and line ends escaped.
 * Returns -1 and errno, which is EFBIG for content that is too large to show.
 */
int held_diff(const struct held_item *item, struct buffer *out);
