#include "display/xwd.h"

#include <endian.h>
#include <string.h>

/* The header is 32-bit words, high byte first. A name and a table of colours follow it. */
enum {
    HEADER_SIZE = 0,
    VERSION = 1,
    FORMAT = 2,
    WIDTH = 4,
    HEIGHT = 5,
    IS_HIGH_BYTE_FIRST = 7,
    BITS_PER_PIXEL = 11,
    BYTES_PER_LINE = 12,
    RED_MASK = 14,
    GREEN_MASK = 15,
    BLUE_MASK = 16,
    COLOURS = 19,
    WORDS = 25,
    COLOUR_BYTES = 12,
};

static const uint32_t expected[][2] = {
    {VERSION, 7},         {FORMAT, 2},          {IS_HIGH_BYTE_FIRST, 0}, {BITS_PER_PIXEL, 32},
    {RED_MASK, 0xff0000}, {GREEN_MASK, 0xff00}, {BLUE_MASK, 0xff},
};

int xwd_parse(const void *bytes, size_t length, struct picture *picture, struct error *error)
{
    uint32_t header[WORDS];

    if (length < sizeof header)
        return fail(error, "it is cut short");
    memcpy(header, bytes, sizeof header);
    for (size_t i = 0; i < WORDS; i++)
        header[i] = be32toh(header[i]);
    for (size_t i = 0; i < sizeof expected / sizeof *expected; i++)
        if (header[expected[i][0]] != expected[i][1])
            return fail(error, "it is not in the format that Xvfb writes");

    uint32_t width = header[WIDTH], height = header[HEIGHT], stride = header[BYTES_PER_LINE];
    uint64_t start = header[HEADER_SIZE] + (uint64_t)header[COLOURS] * COLOUR_BYTES;
    if (!width || !height || width > XWD_MOST_SIDE || height > XWD_MOST_SIDE || stride < width * 4)
        return fail(error, "its size makes no sense");
    if (start + (uint64_t)stride * height > length)
        return fail(error, "it is cut short");
    *picture = (struct picture){(const uint8_t *)bytes + start, width, height, stride};
    return 0;
}
