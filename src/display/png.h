/* Writes a PNG. It has a small compressor of its own, so that no step's start loads a library. */
#pragma once

#include "util/buffer.h"

#include <stdint.h>

struct picture {
    const uint8_t *pixels; /* blue, green, red and an unused byte */
    uint32_t width, height;
    size_t stride; /* bytes from a row to the next */
};

/* Keeps `bits` of each colour, 1 to 8. With no room or no memory, it sets `out->full`. */
void png_write(const struct picture *picture, unsigned bits, struct buffer *out);
