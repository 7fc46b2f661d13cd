#include "net/parse/hello.h"

#include <string.h>

enum {
    RECORD_HEADER = 5,
    RECORD_MAX = 16384,
    RECORD_CHANGE_CIPHER = 20,
    RECORD_ALERT = 21,
    RECORD_HANDSHAKE = 22,
    VERSION_MAJOR = 3,
    MESSAGE_HEADER = 4,
    CLIENT_HELLO = 1,
    VERSION_AND_RANDOM = 34,
    EXTENSION_SERVER_NAME = 0,
    HOST_NAME = 0,
};

/* The length of an alert, and the level of one that does not end the connection. */
static const uint8_t WARNING[] = {0, 2, 1};

struct cursor {
    const uint8_t *at;
    size_t left;
};

static size_t big_endian(const uint8_t *bytes, size_t width)
{
    size_t number = 0;

    for (size_t i = 0; i < width; i++)
        number = number << 8 | bytes[i];
    return number;
}

static bool take(struct cursor *from, size_t size, struct cursor *part)
{
    if (size > from->left)
        return false;
    *part = (struct cursor){from->at, size};
    *from = (struct cursor){from->at + size, from->left - size};
    return true;
}

/* Bytes that follow their count, which is `width` bytes wide. */
static bool take_vector(struct cursor *from, size_t width, struct cursor *part)
{
    return take(from, width, part) && take(from, big_endian(part->at, width), part);
}

/* Servers disagree about which of two names counts, so there must be exactly one. */
static bool read_name(struct cursor extension, struct target *server)
{
    struct cursor list, type, name;

    if (!take_vector(&extension, 2, &list) || extension.left || !take(&list, 1, &type) ||
        *type.at != HOST_NAME || !take_vector(&list, 2, &name) || list.left)
        return false;
    /* The standard forbids an address here, but some clients send one, even in brackets. */
    return target_parse_host((const char *)name.at, name.left, server);
}

static bool read_body(struct cursor body, struct hello *hello)
{
    struct cursor skipped, extensions, type, content;

    /* After the random bytes: the session, the cipher suites and the compression methods. */
    if (!take(&body, VERSION_AND_RANDOM, &skipped) || !take_vector(&body, 1, &skipped) ||
        !take_vector(&body, 2, &skipped) || !take_vector(&body, 1, &skipped))
        return false;
    if (!body.left)
        return true;
    if (!take_vector(&body, 2, &extensions) || body.left)
        return false;
    while (extensions.left) {
        if (!take(&extensions, 2, &type) || !take_vector(&extensions, 2, &content))
            return false;
        if (big_endian(type.at, 2) != EXTENSION_SERVER_NAME)
            continue;
        if (hello->has_name || !read_name(content, &hello->server))
            return false;
        hello->has_name = true;
    }
    return true;
}

static enum hello_status join_records(struct cursor stream, struct hello *hello)
{
    uint8_t message[HELLO_MAX];
    struct cursor header, fragment;

    for (size_t joined = 0; take(&stream, RECORD_HEADER, &header);) {
        size_t size = big_endian(header.at + 3, 2);
        hello->length += RECORD_HEADER + size;
        if (header.at[0] != RECORD_HANDSHAKE || !size || size > RECORD_MAX ||
            hello->length > HELLO_MAX)
            return HELLO_MALFORMED;
        if (!take(&stream, size, &fragment))
            break;
        memcpy(message + joined, fragment.at, size);
        joined += size;
        if (message[0] != CLIENT_HELLO)
            return HELLO_MALFORMED;
        if (joined < MESSAGE_HEADER)
            continue;

        struct cursor body = {message + MESSAGE_HEADER, joined - MESSAGE_HEADER};
        size_t declared = big_endian(message + 1, 3);
        /* A hello ends where a record does. */
        if (declared > HELLO_MAX || body.left > declared)
            return HELLO_MALFORMED;
        if (body.left == declared)
            return read_body(body, hello) ? HELLO_WHOLE : HELLO_MALFORMED;
    }
    return HELLO_NEED_MORE;
}

/* GnuTLS skips such a record before a hello, and OpenSSL an empty one. No client begins so. */
static enum hello_status read_change_cipher(const uint8_t *start, size_t length)
{
    if (length > 1 && start[1] != VERSION_MAJOR)
        return HELLO_NOT_TLS;
    if (length < RECORD_HEADER)
        return HELLO_NEED_MORE;
    return big_endian(start + 3, 2) <= 1 ? HELLO_MALFORMED : HELLO_NOT_TLS;
}

enum hello_status hello_parse(const void *bytes, size_t length, struct hello *hello)
{
    const uint8_t *start = bytes;

    *hello = (struct hello){0};
    if (length > 0 && start[0] == RECORD_CHANGE_CIPHER)
        return read_change_cipher(start, length);
    if (length > 0 && start[0] != RECORD_HANDSHAKE && start[0] != RECORD_ALERT)
        return HELLO_NOT_TLS;
    if (length < 2)
        return HELLO_NEED_MORE;
    /* Some servers skip a first alert, or ignore a record's version. Neither may hide a hello. */
    if (start[1] != VERSION_MAJOR) {
        if (length <= RECORD_HEADER)
            return HELLO_NEED_MORE;
        if (start[0] == RECORD_ALERT ? memcmp(start + 3, WARNING, sizeof WARNING) != 0
                                     : start[RECORD_HEADER] != CLIENT_HELLO)
            return HELLO_NOT_TLS;
    }

    enum hello_status status = join_records((struct cursor){start, length}, hello);
    return status == HELLO_NEED_MORE && length >= HELLO_MAX ? HELLO_MALFORMED : status;
}
