/* The X window dump in which Xvfb keeps its screen. A step can write anything there. */
#pragma once

#include "display/png.h"

enum {
    XWD_MOST_SIDE = 8192,
    XWD_MOST_BYTES = XWD_MOST_SIDE * XWD_MOST_SIDE * 4 + (1 << 20),
};

/* Only what Xvfb writes for 24 bits of colour. The picture points into `bytes`. */
int xwd_parse(const void *bytes, size_t length, struct picture *picture, struct error *error);
