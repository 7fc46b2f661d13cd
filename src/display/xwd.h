/*
 * Turns a private display's screen into a PNG. Xvfb keeps the screen in a file, in the format of an
 * X window dump (XWD). A step can write anything to that file, so call this in a confined child.
 */
#pragma once

#include "util/buffer.h"

enum {
    XWD_MOST_SIDE = 8192,
    XWD_MOST_BYTES = XWD_MOST_SIDE * XWD_MOST_SIDE * 4 + (1 << 20),
};

/*
 * Takes only what Xvfb writes for 24 bits of colour, and keeps `bits` of each colour, 1 to 8. With
 * no room or no memory, it sets `png->full`. It needs zlib_load().
 */
int xwd_to_png(const void *dump, size_t length, unsigned bits, struct buffer *png,
               struct error *error);
