/*
 * One inspected connection, in the TLS worker, between the proxy and a server. session.c opens,
 * drives and ends one, session_request.c judges and sends its requests, and session_response.c
 * brings back the responses. Requests take turns, so each response is known to be to one request.
 */
#pragma once

#include "net/tls/filter.h"
#include "net/tls/heads.h"
#include "net/tls/messages.h"
#include "net/tls/wire.h"
#include "net/vault.h"

#include <sys/queue.h>

/* What all sessions share. */
struct worker {
    struct loop loop;
    const struct policy *policy;
    const struct vault *vault;
    struct mask secrets[MOST_SECRETS];
    struct masks masks;
    void (*report)(const struct tls_report *report);
    LIST_HEAD(, session) sessions;
    size_t session_count;
    bool is_finishing;
};

struct message {
    enum {
        MESSAGE_IDLE,
        MESSAGE_HEAD,
        MESSAGE_BODY,
        MESSAGE_SENT,
    } state;
    struct filter filter;
};

struct session {
    LIST_ENTRY(session) link;
    struct worker *worker;
    struct tls_order order;
    char name[HOST_TEXT_SIZE]; /* of the target */
    struct wire client, server;
    struct timer timer, pause;
    enum phase {
        PHASE_CHAIN,   /* the proxy is about to ask an upstream one for a tunnel */
        PHASE_CHAINED, /* and the answer is awaited */
        PHASE_SNIFF,
        PHASE_ACCEPT,
        PHASE_CONNECT,
        PHASE_HTTP,
        PHASE_OPAQUE, /* not TLS, to a host that has a secret and no rule: it gets no secret */
        PHASE_CLOSING,
        PHASE_GONE,
    } phase;
    char failure[2 * HOST_TEXT_SIZE]; /* why there is no server; empty while there is one */
    uint64_t served;                  /* the secrets that may go there, once it is verified */
    struct buffer uri;                /* the current request's path and query */
    struct buffer basic;
    struct mask basic_mask;
    struct masks masks;
    struct handshake handshake;
    struct message request, response;
    bool is_reused, has_shut_client, has_shut_server;
    unsigned farewells;
    bool has_heard; /* from the client, during this farewell */
    /* These start afresh with each request. */
    struct turn_state {
        bool is_head, is_old, may_upgrade, is_final, closes, is_unlogged, has_override;
        uint64_t secrets;
        char method[sizeof(struct tls_report){0}.method], path[REQUEST_PATH_SIZE];
    } now;
};

/* Takes over both sockets. */
void session_open(struct worker *worker, const struct tls_order *order, int client, int server);
/* Ends those that new rules, or the end of the step, leave no room for. */
void sessions_review(struct worker *worker);

/* Each of these returns whether anything moved, which an end does. */
bool session_step_request(struct session *session);
bool session_step_response(struct session *session);
/* Whether the rules now in force allow the request that is under way. */
bool session_request_stands(const struct session *session);
/* Some programs send a spare line end after a body. */
void session_skip_line_ends(struct wire *wire);
/* Passes on some of a message's body. -1 if it is malformed or cut short. */
int session_carry(struct message *message, struct wire *from, struct wire *to);
/* Unless `is_whole`, a TLS client can tell that something is missing. */
bool session_close(struct session *session, bool is_whole);
/* Answers in the server's place, if that is still possible, and closes. */
bool session_refuse(struct session *session, int status, const char *text);
/* Reports a denial, and refuses. `fix` may be empty. */
bool session_deny(struct session *session, int status, const char *what, const char *why,
                  const char *fix);
PRINTF_LIKE(2) void session_notice(const struct session *session, const char *format, ...);
/* Reports the current request, once. */
void session_log(struct session *session, int status);
