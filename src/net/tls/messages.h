/* What the supervisor and the TLS worker say to each other. */
#pragma once

#include "net/proxy/messages.h"
#include "policy.h"

struct tls_order {
    enum {
        TLS_BEGIN = 1, /* carries the vault. Back comes a struct error, or the CA in a file */
        TLS_RULES,     /* carries the packed rules of net/rules.h */
        TLS_CLIENT,    /* carries the socket to the proxy; the next order is for the same session */
        TLS_SERVER,    /* carries the connected socket */
        TLS_FINISH,    /* the clients are gone: exit once their last bytes have left */
        TLS_SAVED,     /* the oldest refresh that was reported has been dealt with */
        TLS_REPEAT,    /* report again each refresh that has not */
    } type;
    struct target target;
    struct address peer;
    bool is_forward, is_chained;
    char login[sizeof(struct answer){0}.text]; /* for an upstream proxy */
};

enum {
    REFRESH_BODY_MAX = 64 << 10,
    REFRESH_MAX = 3 * REFRESH_BODY_MAX,
    REFRESH_PIECE = REQUEST_TEXT_SIZE - 1,
};

struct tls_report {
    enum {
        TLS_REQUEST = 1,
        TLS_DENIAL,
        TLS_NOTICE, /* `why` alone */
        /* A piece, in `what`, of three strings: a `refresh` URL, a request's body, its answer's. */
        TLS_REFRESH,
    } type;
    uint32_t piece_at, whole_length; /* of that */
    int status;                      /* 0: no response came */
    uint64_t secrets;
    char method[32];
    char target[HOST_TEXT_SIZE];
    char what[REQUEST_TEXT_SIZE]; /* of a request, its path */
    char why[2 * HOST_TEXT_SIZE];
    char fix[REQUEST_TEXT_SIZE + 16];
};
