#include "util/digest.h"

#include "util/arena.h"
#include "util/say.h"

#include <errno.h>
#include <nettle/base16.h>
#include <nettle/base64.h>
#include <nettle/sha2.h>
#include <string.h>
#include <unistd.h>

void digest_hex_into(const void *bytes, size_t length, char hex[DIGEST_HEX_SIZE])
{
    struct sha256_ctx state;
    uint8_t digest[SHA256_DIGEST_SIZE];

    sha256_init(&state);
    sha256_update(&state, length, bytes);
    sha256_digest(&state, sizeof digest, digest);
    base16_encode_update(hex, sizeof digest, digest);
    hex[DIGEST_HEX_SIZE - 1] = '\0';
}

const char *digest_hex(const void *bytes, size_t length)
{
    char *hex = arena_alloc(DIGEST_HEX_SIZE);

    digest_hex_into(bytes, length, hex);
    return hex;
}

const char *digest_string(const char *text)
{
    return digest_hex(text, strlen(text));
}

uint64_t fnv_add(uint64_t hash, const void *bytes, size_t length)
{
    for (size_t i = 0; i < length; i++)
        hash = (hash ^ ((const unsigned char *)bytes)[i]) * 0x100000001b3;
    return hash;
}

const char *base64_text(const void *bytes, size_t length)
{
    char *text = arena_alloc(BASE64_ENCODE_RAW_LENGTH(length) + 1);

    base64_encode_raw(text, length, bytes);
    return text;
}

void random_hex(char *hex, size_t size)
{
    /* A kernel gives up to 256 bytes whole, once it has booted. Without them nothing is safe. */
    if (getentropy(hex, size - 1) < 0) {
        say_error("cannot get random bytes: %s", strerror(errno));
        say_flush();
        _exit(EXIT_ERROR);
    }
    for (size_t i = 0; i + 1 < size; i++)
        hex[i] = "0123456789abcdef"[hex[i] & 15];
    hex[size - 1] = '\0';
}

const char *random_digits(size_t count)
{
    char *hex = arena_alloc(count + 1);

    random_hex(hex, count + 1);
    return hex;
}
