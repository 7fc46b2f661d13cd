/*
 * Hides secrets in what a server sends back. Each common encoding of a value is replaced by its
 * placeholder at the same length, so that no length in a message changes. No I/O.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum {
    MASK_SPELLINGS = 14, /* as it is, in small letters, at base64's three offsets, and escaped */
    MASK_ROOM = 128,     /* bytes that the spellings take, for each byte of the value */
};

struct mask {
    const char *real, *shown;
    size_t length;
};

struct masks {
    struct mask *items; /* the longest first */
    size_t count;
    const struct masks *next; /* or NULL */
};

/* Adds a value's spellings, which it writes to `room`. There must be space for them in `items`. */
void masks_add(struct masks *masks, const struct mask *value, char *room);

/* Replaces each occurrence that starts before `limit`. Returns whether there was one. */
bool mask_replace(const struct mask *mask, char *bytes, size_t length, size_t limit);
/*
 * Masks a piece of a stream in place, and returns how much of it may be passed on. The rest could
 * be the start of a secret, and must come again in front of the next piece. `masks` may be NULL.
 */
size_t masks_apply(const struct masks *masks, char *bytes, size_t length, bool is_last);
/*
 * How many bytes at the end a secret might have begun in, by their kind alone. To hold back just
 * those that match would confirm a guess at a secret, a byte at a time.
 */
size_t masks_last_word(const struct masks *masks, const char *bytes, size_t length);
