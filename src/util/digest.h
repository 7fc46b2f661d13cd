/* SHA-256 digests and random identifiers, as hexadecimal text; and base64. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum {
    DIGEST_HEX_SIZE = 65,
};

/* The SHA-256 of some bytes, in hexadecimal. */
void digest_hex_into(const void *bytes, size_t length, char hex[DIGEST_HEX_SIZE]);
/* The same, in the arena. */
const char *digest_hex(const void *bytes, size_t length);
const char *digest_string(const char *text);

/* FNV-1a, which is quick and no defence against collisions. `hash` starts as FNV_START. */
#define FNV_START 0xcbf29ce484222325
uint64_t fnv_add(uint64_t hash, const void *bytes, size_t length);

/* With padding, on one line, in the arena. */
const char *base64_text(const void *bytes, size_t length);

/* Fills `size` bytes with random hexadecimal digits and a NUL. */
void random_hex(char *hex, size_t size);
/* So many digits, in the arena. */
const char *random_digits(size_t count);
