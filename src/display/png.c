/* One deflate block with the fixed codes (RFC 1951): a screen is mostly runs and repeated rows. */
#include "display/png.h"

#include <endian.h>
#include <stdlib.h>
#include <string.h>

enum {
    WINDOW = 32768,
    SHORTEST_MATCH = 4,
    LONGEST_MATCH = 258,
    HASH_BITS = 15,
    END_OF_BLOCK = 256,
    ADLER_MODULUS = 65521,
};

struct bits {
    struct buffer *out;
    uint64_t held;
    unsigned count;
};

static void put_bits(struct bits *bits, uint32_t value, unsigned count)
{
    bits->held |= (uint64_t)value << bits->count;
    bits->count += count;
    if (bits->count < 32)
        return;
    buffer_add(bits->out, &(uint32_t){htole32((uint32_t)bits->held)}, 4);
    bits->held >>= 32;
    bits->count -= 32;
}

/* Unlike a number, a code goes high bit first. */
static void put_code(struct bits *bits, uint32_t code, unsigned count)
{
    uint32_t reversed = 0;

    for (unsigned i = 0; i < count; i++)
        reversed = reversed << 1 | (code >> i & 1);
    put_bits(bits, reversed, count);
}

static void put_symbol(struct bits *bits, uint32_t symbol)
{
    if (symbol < 144)
        put_code(bits, 0x30 + symbol, 8);
    else if (symbol < 256)
        put_code(bits, 0x190 + symbol - 144, 9);
    else if (symbol < 280)
        put_code(bits, symbol - 256, 7);
    else
        put_code(bits, 0xc0 + symbol - 280, 8);
}

/* A symbol stands for a number's highest `kept` bits, and the others follow it as they are. */
static unsigned extra_bits(uint32_t number, unsigned kept)
{
    return number >> kept ? 32 - __builtin_clz(number) - kept : 0;
}

static void put_match(struct bits *bits, uint32_t length, uint32_t distance)
{
    uint32_t number = length - 3;
    unsigned extra = extra_bits(number, 3);

    if (length == LONGEST_MATCH) {
        put_symbol(bits, 285);
    } else {
        put_symbol(bits, 257 + 4 * extra + (number >> extra));
        put_bits(bits, number & ((1U << extra) - 1), extra);
    }
    number = distance - 1;
    extra = extra_bits(number, 2);
    put_code(bits, 2 * extra + (number >> extra), 5);
    put_bits(bits, number & ((1U << extra) - 1), extra);
}

static uint32_t match_length(const uint8_t *bytes, uint32_t size, uint32_t at, uint32_t distance)
{
    uint32_t length = 0;

    if (!distance || distance > at || distance > WINDOW)
        return 0;
    while (length < LONGEST_MATCH && at + length < size &&
           bytes[at + length] == bytes[at + length - distance])
        length++;
    return length;
}

static void deflate_rows(const uint8_t *bytes, uint32_t size, uint32_t row, struct buffer *out)
{
    static uint32_t latest[1 << HASH_BITS];
    struct bits bits = {.out = out};

    memset(latest, 0, sizeof latest);
    put_bits(&bits, 3, 3); /* the last block, with fixed codes */
    for (uint32_t at = 0; at < size && !out->full;) {
        uint32_t word = 0, length = 0, distance = 0;
        memcpy(&word, bytes + at, size - at < sizeof word ? size - at : sizeof word);
        uint32_t *seen = &latest[word * 2654435761U >> (32 - HASH_BITS)];
        const uint32_t distances[] = {3, row, at - *seen};

        *seen = at;
        for (size_t i = 0; i < 3 && length < LONGEST_MATCH; i++) {
            uint32_t found = match_length(bytes, size, at, distances[i]);
            if (found > length) {
                length = found;
                distance = distances[i];
            }
        }
        if (length >= SHORTEST_MATCH)
            put_match(&bits, length, distance);
        else
            put_symbol(&bits, bytes[at]);
        at += length >= SHORTEST_MATCH ? length : 1;
    }
    put_symbol(&bits, END_OF_BLOCK);
    buffer_add(out, &(uint64_t){htole64(bits.held)}, (bits.count + 7) / 8);
}

static uint32_t adler_of(const uint8_t *bytes, size_t size)
{
    uint64_t low = 1, high = 0;

    for (size_t i = 0; i < size; i++) {
        low += bytes[i];
        high += low;
        if (!(i & 0xffff)) {
            low %= ADLER_MODULUS;
            high %= ADLER_MODULUS;
        }
    }
    return (uint32_t)(high % ADLER_MODULUS << 16 | low % ADLER_MODULUS);
}

static uint32_t crc_of(const char *bytes, size_t size)
{
    uint32_t crc = ~0U;

    for (size_t i = 0; i < size; i++) {
        crc ^= (uint8_t)bytes[i];
        for (int bit = 0; bit < 8; bit++)
            crc = crc >> 1 ^ (crc & 1 ? 0xedb88320 : 0);
    }
    return ~crc;
}

static void put_number(struct buffer *out, uint32_t number)
{
    buffer_add(out, &(uint32_t){htobe32(number)}, 4);
}

/* Returns where its type stands, for end_chunk(). */
static size_t begin_chunk(struct buffer *out, const char *type)
{
    put_number(out, 0);
    buffer_add_string(out, type);
    return out->length - 4;
}

static void end_chunk(struct buffer *out, size_t start)
{
    if (out->full)
        return;
    memcpy(out->data + start - 4, &(uint32_t){htobe32((uint32_t)(out->length - start - 4))}, 4);
    put_number(out, crc_of(out->data + start, out->length - start));
}

static void fill_rows(const struct picture *picture, unsigned bits, uint8_t *to)
{
    unsigned brightest = (1U << bits) - 1;
    uint8_t shades[256];

    for (unsigned shade = 0; shade < 256; shade++)
        shades[shade] = (uint8_t)((shade >> (8 - bits)) * 255 / brightest);
    for (size_t y = 0; y < picture->height; y++) {
        const uint8_t *pixel = picture->pixels + y * picture->stride;
        *to++ = 0; /* no filter */
        for (size_t x = 0; x < picture->width; x++, pixel += 4)
            for (int colour = 2; colour >= 0; colour--)
                *to++ = shades[pixel[colour]];
    }
}

void png_write(const struct picture *picture, unsigned bits, struct buffer *out)
{
    uint32_t row = 1 + 3 * picture->width, size = row * picture->height;
    uint8_t *rows = calloc(picture->height, row);

    if (!rows) {
        out->full = true;
        return;
    }
    fill_rows(picture, bits, rows);
    buffer_add_string(out, "\x89PNG\r\n\x1a\n");

    size_t chunk = begin_chunk(out, "IHDR");
    put_number(out, picture->width);
    put_number(out, picture->height);
    buffer_add(out, "\x08\x02\0\0\0", 5); /* 8 bits each of red, green and blue */
    end_chunk(out, chunk);

    chunk = begin_chunk(out, "IDAT");
    buffer_add_string(out, "\x78\x01"); /* zlib's header */
    deflate_rows(rows, size, row, out);
    put_number(out, adler_of(rows, size));
    end_chunk(out, chunk);
    end_chunk(out, begin_chunk(out, "IEND"));
    free(rows);
}
