#include "display/xwd.h"

#include "util/zlib.h"

#include <endian.h>
#include <stdlib.h>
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

/* Blue, green, red and an unused byte for each pixel. */
struct picture {
    const uint8_t *pixels;
    uint32_t width, height;
    size_t stride; /* bytes from a row to the next */
};

static int parse(const void *bytes, size_t length, struct picture *picture, struct error *error)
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

/* As PNG has them: each row is a filter type, here none, and then red, green and blue. */
static void fill_rows(const struct picture *picture, unsigned bits, uint8_t *to)
{
    unsigned brightest = (1U << bits) - 1;
    uint8_t shades[256];

    for (unsigned shade = 0; shade < 256; shade++)
        shades[shade] = (uint8_t)((shade >> (8 - bits)) * 255 / brightest);
    for (size_t y = 0; y < picture->height; y++) {
        const uint8_t *pixel = picture->pixels + y * picture->stride;
        *to++ = 0;
        for (size_t x = 0; x < picture->width; x++, pixel += 4)
            for (int colour = 2; colour >= 0; colour--)
                *to++ = shades[pixel[colour]];
    }
}

static void add_chunk(struct buffer *png, const char *type, const void *data, size_t size)
{
    unsigned long crc = zlib.crc32(zlib.crc32(0, (const uint8_t *)type, 4), data, (unsigned)size);

    buffer_add(png, &(uint32_t){htobe32((uint32_t)size)}, 4);
    buffer_add_string(png, type);
    buffer_add(png, data, size);
    buffer_add(png, &(uint32_t){htobe32((uint32_t)crc)}, 4);
}

int xwd_to_png(const void *dump, size_t length, unsigned bits, struct buffer *png,
               struct error *error)
{
    const int level = 3; /* higher ones can take minutes on a large screen of noise */
    struct picture picture;

    if (parse(dump, length, &picture, error) < 0)
        return -1;
    const struct __attribute__((packed)) {
        uint32_t width, height;
        uint8_t bits, colour_type, compression, filter, interlace;
    } header = {htobe32(picture.width), htobe32(picture.height), 8, .colour_type = 2 /* RGB */};
    unsigned long size = (1 + 3UL * picture.width) * picture.height, packed = png->limit;
    uint8_t *rows = malloc(size + packed);

    if (rows)
        fill_rows(&picture, bits, rows);
    if (rows && zlib.compress2(rows + size, &packed, rows, size, level) == 0) {
        buffer_add_string(png, "\x89PNG\r\n\x1a\n");
        add_chunk(png, "IHDR", &header, sizeof header);
        add_chunk(png, "IDAT", rows + size, packed);
        add_chunk(png, "IEND", "", 0);
    } else {
        png->full = true;
    }
    free(rows);
    return 0;
}
