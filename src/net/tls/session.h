/*
 * One inspected connection in the TLS worker, between the proxy and a server. session.c opens it,
 * makes the two TLS handshakes and closes it. In between, session_http.c checks each request, puts
 * its secrets in, and masks them in the response.
 */
#pragma once

#include "net/exchange.h"
#include "net/tls/filter.h"
#include "net/tls/heads.h"
#include "net/tls/messages.h"
#include "net/tls/socket.h"
#include "net/vault.h"
#include "util/queue.h"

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

struct session {
    LIST_ENTRY(session) link;
    struct exchange exchange; /* its timer also bounds the TLS handshakes */
    struct worker *worker;
    struct tls_order order;
    char name[HOST_TEXT_SIZE]; /* of the target */
    struct tls_socket client, server;
    struct timer pause; /* see PAUSE_MS */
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
    struct filter filters[DIRECTIONS];
    const char *refresh; /* the URL, in the vault, if the current request may refresh a login */
    struct buffer refresh_bodies[DIRECTIONS];
    bool has_shut_client, has_shut_server;
    struct tls_report request; /* the current one; its type is 0 once it has been reported */
    const char *override;      /* a header of it that request rules would refuse, or NULL */
};

extern const struct exchange_ops session_http_ops;

/* Takes over both sockets. */
void session_open(struct worker *worker, const struct tls_order *order, int client, int server);
/* Ends those that new rules, or the end of the step, leave no room for. */
void sessions_recheck(struct worker *worker);

/* Whether the rules now in force allow the request that is under way. */
bool session_request_stands(const struct session *session);
PRINTF_LIKE(2) void session_notice(const struct session *session, const char *format, ...);

/*
 * In refresh.c: these copy a request to a login's `refresh` URL and its answer, and report the two.
 * A note is taken once the filter of that direction has begun.
 */
void refresh_note_request(struct session *session, const struct http_head *head);
void refresh_note_response(struct session *session, const struct http_head *head);
void refresh_report_if_whole(struct session *session);
void refresh_forget(struct session *session);
/* For the orders TLS_SAVED and TLS_REPEAT. */
void refresh_note_saved(void);
void refresh_repeat(const struct worker *worker);

/* These end the session, and return GONE. Unless `is_whole`, a TLS client can tell it was cut. */
enum progress session_close(struct session *session, bool is_whole);
/* Answers in the server's place, if that is still possible. */
enum progress session_refuse(struct session *session, int status, const char *text);
/* Also reports a denial. `fix` may be empty. */
enum progress session_deny(struct session *session, int status, const char *what, const char *why,
                           const char *fix);
