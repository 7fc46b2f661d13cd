#include "net/parse/certificates.h"

#include <endian.h>
#include <nettle/base64.h>
#include <nettle/sha1.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

enum {
    MOST_CERTIFICATE_BYTES = 16384,
    JKS_TRUSTED = 2, /* the tag of an entry that is no key */
};

/* Its magic number and version. The number of entries follows. */
static const char jks_head[8] = "\xfe\xed\xfe\xed\0\0\0\2";

struct block {
    const char *start, *body, *body_end, *end;
};

static bool next_block(const char **text, struct block *block)
{
    static const char label[] = "CERTIFICATE-----";

    while ((block->start = strstr(*text, "-----BEGIN "))) {
        const char *name = *text = block->start + strlen("-----BEGIN ");
        name += strncmp(name, "TRUSTED ", 8) == 0 ? 8 : 0;
        if (strncmp(name, label, strlen(label)) != 0)
            continue;
        block->body = name + strlen(label);
        block->body_end = strchrnul(block->body, '-');
        size_t name_length = block->body - *text;
        if (strncmp(block->body_end, "-----END ", 9) != 0 ||
            strncmp(block->body_end + 9, *text, name_length) != 0)
            continue;
        *text = block->end = block->body_end + 9 + name_length;
        return true;
    }
    return false;
}

void certificates_copy(const char *pem, struct buffer *out)
{
    for (struct block block; next_block(&pem, &block);) {
        buffer_add(out, block.start, block.end - block.start);
        buffer_add_string(out, "\n");
    }
}

static void add_number(struct buffer *out, uint64_t number, size_t size)
{
    number = htobe64(number);
    buffer_add(out, (char *)&number + sizeof number - size, size);
}

static uint32_t number_at(const uint8_t *bytes, size_t size)
{
    uint32_t number = 0;

    while (size--)
        number = number << 8 | *bytes++;
    return number;
}

static void add_entry(struct buffer *out, const uint8_t *der, size_t length)
{
    char alias[32];
    int alias_length = snprintf(alias, sizeof alias, "sbx-%zu", out->length);

    add_number(out, JKS_TRUSTED, 4);
    add_number(out, alias_length, 2);
    buffer_add_string(out, alias);
    add_number(out, 0, 8); /* when it was added */
    buffer_add(out, "\0\5X.509", 7);
    add_number(out, length, 4);
    buffer_add(out, der, length);
}

static uint32_t add_from_pem(struct buffer *out, const char *pem)
{
    uint8_t der[MOST_CERTIFICATE_BYTES];
    uint32_t count = 0;

    for (struct block block; next_block(&pem, &block);) {
        struct base64_decode_ctx state;
        size_t text_length = block.body_end - block.body, length = sizeof der;
        base64_decode_init(&state);
        if (BASE64_DECODE_LENGTH(text_length) > sizeof der ||
            !base64_decode_update(&state, &length, der, text_length, block.body) || !length)
            continue;
        add_entry(out, der, length);
        count++;
    }
    return count;
}

/* Steps over `before` bytes, a length of `size` bytes, and as many bytes as that says. */
static bool skip_field(const uint8_t **at, const uint8_t *end, size_t before, size_t size)
{
    size_t left = end - *at;

    if (left < before + size || number_at(*at + before, size) > left - before - size)
        return false;
    *at += before + size + number_at(*at + before, size);
    return true;
}

/* Up to the first private key, which has no place in such a store. */
static uint32_t add_from_jks(struct buffer *out, const uint8_t *store, const uint8_t *end)
{
    uint32_t count = 0, stated = number_at(store + sizeof jks_head, 4);

    for (const uint8_t *at = store + sizeof jks_head + 4; count < stated; count++) {
        const uint8_t *entry = at;
        if (!skip_field(&at, end, 4, 2) || number_at(entry, 4) != JKS_TRUSTED ||
            !skip_field(&at, end, 8, 2) || !skip_field(&at, end, 0, 4))
            break;
        buffer_add(out, entry, at - entry);
    }
    return count;
}

/* Each is an OCTET STRING in an explicit tag, behind the identifier of a certificate bag. */
static uint32_t add_from_pkcs12(struct buffer *out, const uint8_t *at, const uint8_t *end)
{
    static const char bag[] = "\x06\x0a\x2a\x86\x48\x86\xf7\x0d\x01\x09\x16\x01\xa0\x82";
    uint32_t count = 0;

    while (at < end && (at = memmem(at, end - at, bag, sizeof bag - 1))) {
        const uint8_t *field = at += sizeof bag - 1;
        if (!skip_field(&at, end, 4, 2) || memcmp(field + 2, "\x04\x82", 2) != 0)
            continue;
        add_entry(out, field + 6, at - field - 6);
        count++;
    }
    return count;
}

/* The format's check sum, under the password that every JDK's store has. */
static void seal(struct buffer *out)
{
    static const char salt[] = "\0c\0h\0a\0n\0g\0e\0i\0tMighty Aphrodite";
    uint8_t digest[SHA1_DIGEST_SIZE];
    struct sha1_ctx state;

    sha1_init(&state);
    sha1_update(&state, sizeof salt - 1, (const uint8_t *)salt);
    sha1_update(&state, out->length, (const uint8_t *)out->data);
    sha1_digest(&state, sizeof digest, digest);
    buffer_add(out, digest, sizeof digest);
}

void certificates_for_java(const void *store, size_t length, const char *fallback, const char *pem,
                           struct buffer *out)
{
    const uint8_t *end = (const uint8_t *)store + length;
    bool is_jks = length >= sizeof jks_head + 4 && memcmp(store, jks_head, sizeof jks_head) == 0;

    buffer_add(out, jks_head, sizeof jks_head);
    add_number(out, 0, 4);
    uint32_t count = is_jks ? add_from_jks(out, store, end) : add_from_pkcs12(out, store, end);
    if (!count && !is_jks)
        count = add_from_pem(out, fallback);
    count = htobe32(count + add_from_pem(out, pem));
    if (out->full)
        return;
    memcpy(out->data + sizeof jks_head, &count, sizeof count);
    seal(out);
}
