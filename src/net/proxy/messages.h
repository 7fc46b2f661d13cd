/* What the proxy and the supervisor say to each other. Each question gets exactly one answer. */
#pragma once

#include "net/parse/host.h"

enum {
    MAX_QUESTIONS = 4096, /* unanswered at one time */
    DRAIN_MS = 3000,      /* for a step's last bytes to leave, once it is gone */
};

enum listener_role {
    LISTENER_PROXY,
    LISTENER_DNS,
    LISTENER_REDIRECT, /* the kernel remembers where each client wanted to go */
    LISTENER_REDIRECT_6,
    LISTENER_FIXED,     /* stands for one target outside */
    LISTENER_PUBLISHED, /* on the host; stands for one port inside */
};

struct question {
    enum question_type {
        QUESTION_DIAL = 1,
        QUESTION_CHECK, /* decide and record, but look up and dial nothing */
        QUESTION_ROUTE, /* make `address`, which the stub is about to give a name, lead to the proxy
                         */
        QUESTION_ENTER, /* connect to a published port, inside */
        QUESTION_FORWARD, /* as DIAL, for plain requests, which an upstream proxy takes whole */
        /* May a client ask for `named` on its connection to the target? */
        QUESTION_TLS_NAME,
        QUESTION_HTTP_NAME,
        /* Explain the `status` with which an upstream proxy met a DIAL or a FORWARD. */
        QUESTION_DIAL_REFUSED,
        QUESTION_FORWARD_REFUSED,
    } type;
    uint32_t id;
    char target[HOST_TEXT_SIZE]; /* as text, since the supervisor trusts only its own parse */
    struct address address;
    char named[HOST_TEXT_SIZE]; /* empty if the client's bytes could not be read */
    uint16_t status;
};

struct answer {
    enum answer_type {
        ANSWER_LISTENER =
            1,            /* unasked; carries one, with its role as `id` and its target as `text` */
        ANSWER_STEP_GONE, /* unasked */
        ANSWER_BUDGET,    /* unasked; carries the channel of net/proxy/budget.h */
        ANSWER_REVIEW,    /* unasked; carries a channel for a `struct holding` on each socket */
        ANSWER_TALLY,     /* unasked; carries the memory of net/proxy/tally.h */
        ANSWER_ROUTED,
        ANSWER_ALL_ROUTED, /* and so will every other address be */
        ANSWER_CONNECTED,  /* carries the socket */
        ANSWER_ALLOWED,    /* to a check */
        ANSWER_DENIED,
        ANSWER_UNREACHABLE,
        ANSWER_TIMED_OUT,
        ANSWER_CHAINED, /* carries a socket to an upstream proxy, with its login as `text` */
    } type;
    uint32_t id;
    char text[1200]; /* for the client: cause and cure */
    uint32_t slot;   /* in which to count the bytes of the socket that it carries */
};

/* Comes with a socket that the proxy has from the supervisor, and says what it was given for. */
struct holding {
    enum {
        HOLDING_DIRECT = 1,
        HOLDING_CHAINED,
        HOLDING_INWARD,
        HOLDING_NO_MORE, /* ends the list, with no socket */
    } type;
    char target[HOST_TEXT_SIZE];
    char named[HOST_NAME_SIZE]; /* the last other name that a client asked for on it, or empty */
};
