/*
 * The protocol between the proxy and the supervisor. The proxy can open no socket, so it sends a
 * question for each connection, and gets exactly one answer, with a connected socket if the rules
 * allow. The supervisor trusts nothing in a question.
 */
#pragma once

#include "net/parse/host.h"
#include "net/parse/http_body.h"

#include <stdatomic.h>

enum {
    MAX_QUESTIONS = 4096,  /* unanswered at one time */
    DRAIN_MS = 3000,       /* for a step's last bytes to leave, once it is gone */
    COUNTER_SLOTS = 65536, /* slot 0 counts for the connections that got none */
};

enum listener_role {
    LISTENER_PROXY,
    LISTENER_DNS,
    LISTENER_REDIRECT, /* the kernel remembers where each client wanted to go */
    LISTENER_REDIRECT_6,
    LISTENER_FIXED,     /* stands for one target outside */
    LISTENER_PUBLISHED, /* on the host; stands for one port inside */
    LISTENER_CHANNEL,   /* on which a broker sends each client, with a struct handed_client */
};

/* Where the client believes that it has connected to. */
struct handed_client {
    struct address address;
    uint16_t port;
};

struct question {
    enum question_type {
        QUESTION_DIAL = 1,
        QUESTION_ROUTE,   /* make `address`, which the DNS stub gives out, lead to the proxy */
        QUESTION_INBOUND, /* connect to a published port, inside */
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
        /* The first five come unasked. */
        ANSWER_LISTENER = 1, /* carries one, with its role as `id` and its target as `text` */
        ANSWER_STEP_GONE,
        ANSWER_BUDGET,           /* carries a channel on which a struct budget_terms waits */
        ANSWER_LIST_CONNECTIONS, /* carries a channel for each socket's struct connection_info */
        ANSWER_COUNTERS,         /* carries a memfd of COUNTER_SLOTS counters */
        ANSWER_ROUTED,
        ANSWER_ALL_ROUTED, /* and so will every other address be */
        ANSWER_CONNECTED,  /* carries the socket */
        ANSWER_ALLOWED,    /* to a question about a name */
        ANSWER_DENIED,
        ANSWER_UNREACHABLE,
        ANSWER_TIMED_OUT,
        ANSWER_CHAINED, /* carries a socket to an upstream proxy, with its login as `text` */
    } type;
    uint32_t id;
    char text[1200]; /* for the client: cause and cure */
    uint32_t slot;   /* in which to count the bytes of the socket that it carries */
};

/* The one message on the budget's channel. Back comes an enum direction, if one is spent. */
struct budget_terms {
    uint64_t bytes[DIRECTIONS]; /* 0: no limit */
    uint64_t requests_an_hour;
    bool restarts[DIRECTIONS]; /* what has passed so far no longer counts */
};

/* A connection's bytes, in shared memory: they cost no message, and outlast a killed proxy. */
struct counter {
    _Atomic uint64_t bytes[DIRECTIONS];
    _Atomic uint64_t has_ended; /* once it is set, the proxy leaves the slot alone */
};

/* Comes with a socket that the proxy has from the supervisor, and says what it was given for. */
struct connection_info {
    enum {
        CONNECTION_DIRECT = 1,
        CONNECTION_CHAINED,
        CONNECTION_INBOUND,
        CONNECTION_LIST_END, /* ends the list, with no socket */
    } type;
    char target[HOST_TEXT_SIZE];
    char named[HOST_NAME_SIZE]; /* the last other name that a client asked for on it, or empty */
};
