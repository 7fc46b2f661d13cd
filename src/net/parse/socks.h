/* What a SOCKS5 client says before its tunnel starts (RFC 1928, and RFC 1929 for a password). */
#pragma once

#include "net/parse/host.h"

enum {
    SOCKS_VERSION = 5, /* a client's first byte, with which no HTTP request starts */
    SOCKS_MESSAGE_MAX = 513,
    SOCKS_REPLY_MAX = 10,
};

enum socks_stage {
    SOCKS_GREETING,
    SOCKS_PASSWORD,
    SOCKS_REQUEST,
    SOCKS_ACCEPTED, /* the target is known, and its reply is up to the caller */
    SOCKS_REFUSED,
};

enum socks_code {
    SOCKS_SUCCEEDED = 0,
    SOCKS_FAILED = 1,
    SOCKS_NOT_ALLOWED = 2,
    SOCKS_HOST_UNREACHABLE = 4,
    SOCKS_TIMED_OUT = 6,
    SOCKS_UNKNOWN_COMMAND = 7,
    SOCKS_UNKNOWN_ADDRESS_TYPE = 8,
};

struct socks_reply {
    uint8_t bytes[SOCKS_REPLY_MAX];
    size_t length;
};

/* Starts zeroed. */
struct socks_handshake {
    enum socks_stage stage;
    struct target target;
    uint8_t message[SOCKS_MESSAGE_MAX];
    size_t length;
};

/* How many bytes surely still belong to the handshake. 0 once it is accepted or refused. */
size_t socks_wanted(const struct socks_handshake *handshake);
/* Takes no more than are wanted. Returns what to send, which may be nothing. */
struct socks_reply socks_feed(struct socks_handshake *handshake, const void *bytes, size_t length);
/* The reply to a request. */
struct socks_reply socks_reply(enum socks_code code);
