/* SHA-256 digests and random identifiers, as hexadecimal text. */
#pragma once

#include <stddef.h>

enum {
    DIGEST_HEX_SIZE = 65,
};

/* The SHA-256 of some bytes, in hexadecimal. */
void digest_hex_into(const void *bytes, size_t length, char hex[DIGEST_HEX_SIZE]);
/* The same, in the arena. */
const char *digest_hex(const void *bytes, size_t length);

/* Fills `size` bytes with random hexadecimal digits and a NUL. */
void random_hex(char *hex, size_t size);
