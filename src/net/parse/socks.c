#include "net/parse/socks.h"

#include <string.h>

enum {
    METHOD_NONE = 0,
    METHOD_PASSWORD = 2,
    NO_METHOD_FITS = 0xff,
    PASSWORD_VERSION = 1,
    COMMAND_CONNECT = 1,
    ADDRESS_V4 = 1,
    ADDRESS_NAME = 3,
    ADDRESS_V6 = 4,
    REQUEST_HEADER = 4,
    PORT_SIZE = 2,
};

/* Where the counted field at `at` ends, or its count if that has yet to come. */
static size_t field_end(const struct socks_handshake *handshake, size_t at)
{
    return at + 1 + (at < handshake->length ? handshake->message[at] : 0);
}

static size_t request_size(const struct socks_handshake *handshake)
{
    switch (handshake->length < REQUEST_HEADER ? 0 : handshake->message[3]) {
    case ADDRESS_V4:
        return REQUEST_HEADER + 4 + PORT_SIZE;
    case ADDRESS_V6:
        return REQUEST_HEADER + 16 + PORT_SIZE;
    case ADDRESS_NAME:
        return field_end(handshake, REQUEST_HEADER) + PORT_SIZE;
    default:
        return REQUEST_HEADER;
    }
}

size_t socks_wanted(const struct socks_handshake *handshake)
{
    switch (handshake->stage) {
    case SOCKS_GREETING:
        return field_end(handshake, 1) - handshake->length;
    case SOCKS_PASSWORD:
        return field_end(handshake, field_end(handshake, 1)) - handshake->length;
    case SOCKS_REQUEST:
        return request_size(handshake) - handshake->length;
    default:
        return 0;
    }
}

struct socks_reply socks_reply(enum socks_code code)
{
    /* The bound address stays zero: a step has no need of the host's. */
    return (struct socks_reply){{SOCKS_VERSION, (uint8_t)code, 0, ADDRESS_V4}, SOCKS_REPLY_MAX};
}

static struct socks_reply choose_method(struct socks_handshake *handshake)
{
    const uint8_t *message = handshake->message;
    uint8_t method = NO_METHOD_FITS;

    handshake->stage = SOCKS_REFUSED;
    if (message[0] == SOCKS_VERSION && memchr(message + 2, METHOD_NONE, message[1])) {
        method = METHOD_NONE;
        handshake->stage = SOCKS_REQUEST;
    } else if (message[0] == SOCKS_VERSION && memchr(message + 2, METHOD_PASSWORD, message[1])) {
        method = METHOD_PASSWORD;
        handshake->stage = SOCKS_PASSWORD;
    }
    return (struct socks_reply){{SOCKS_VERSION, method}, 2};
}

/* Any will do: only the step can reach the proxy. */
static struct socks_reply take_password(struct socks_handshake *handshake)
{
    bool is_bad = handshake->message[0] != PASSWORD_VERSION;

    handshake->stage = is_bad ? SOCKS_REFUSED : SOCKS_REQUEST;
    return (struct socks_reply){{PASSWORD_VERSION, is_bad}, 2};
}

static enum socks_code read_request(const uint8_t *message, size_t length, struct target *target)
{
    const uint8_t *host = message + REQUEST_HEADER;

    if (message[0] != SOCKS_VERSION)
        return SOCKS_FAILED;
    if (message[1] != COMMAND_CONNECT)
        return SOCKS_UNKNOWN_COMMAND;
    if (message[3] == ADDRESS_V4)
        target->address = address_from_v4(host);
    else if (message[3] == ADDRESS_V6)
        memcpy(&target->address, host, sizeof target->address);
    else if (message[3] != ADDRESS_NAME)
        return SOCKS_UNKNOWN_ADDRESS_TYPE;
    else if (!target_parse_host((const char *)host + 1, host[0], target))
        return SOCKS_FAILED;
    target->port = (uint16_t)(message[length - 2] << 8 | message[length - 1]);
    return target->port ? SOCKS_SUCCEEDED : SOCKS_FAILED;
}

struct socks_reply socks_feed(struct socks_handshake *handshake, const void *bytes, size_t length)
{
    size_t size = handshake->length + length;

    memcpy(handshake->message + handshake->length, bytes, length);
    handshake->length = size;
    if (!length || socks_wanted(handshake))
        return (struct socks_reply){0};
    handshake->length = 0;
    if (handshake->stage == SOCKS_GREETING)
        return choose_method(handshake);
    if (handshake->stage == SOCKS_PASSWORD)
        return take_password(handshake);

    enum socks_code code = read_request(handshake->message, size, &handshake->target);
    handshake->stage = code == SOCKS_SUCCEEDED ? SOCKS_ACCEPTED : SOCKS_REFUSED;
    return code == SOCKS_SUCCEEDED ? (struct socks_reply){0} : socks_reply(code);
}
