/*
 * Rewrites an inspected request's head: puts secrets in place of their placeholders, and removes
 * headers by which a response could slip a secret past the masks. No I/O.
 */
#pragma once

#include "net/parse/http.h"
#include "net/vault.h"

enum {
    ACCEPT_LENGTH = 28, /* of Sec-WebSocket-Accept */
};

/*
 * A server gets a WebSocket key of sbx's own. So a 101 that a step has made it repeat proves
 * nothing, and does not free the connection from the rules.
 */
struct handshake {
    unsigned char nonce[16];
    char expected[ACCEPT_LENGTH],
        shown[ACCEPT_LENGTH]; /* the answers to that key, and the client's */
};

struct rewrite {
    const struct mask *secrets;
    uint64_t served;  /* a bit for each secret that belongs to this host, if this is verified TLS */
    uint64_t expired; /* and for each that is no longer put in */
    const char *host; /* with its port: for an upstream proxy, and a request that names none */
    const char *login; /* unless NULL, the server is an upstream proxy; "" if it needs none */
    bool closes;
    bool reads_response;         /* so it must not be compressed, as from a secret's host */
    struct handshake *handshake; /* with a fresh nonce; if NULL, the request cannot upgrade */

    uint64_t found; /* a bit for each served secret whose placeholder was there */
    bool upgrades;
    char passed_over[64]; /* the name of a header that had a placeholder and gets no secret */
    /* If Basic credentials were changed: those that are sent, then as many bytes that came. */
    struct buffer *basic;
};

void head_rewrite_request(const struct http_request *request, struct rewrite *rewrite,
                          struct buffer *out);
/* Appends a response's header lines. `has_secret` says whether its request carried one. */
void head_copy_response_fields(const struct http_head *head, bool has_secret, struct buffer *out);

/* The name of a header by which a server may take another method, path or host, or NULL. */
const char *head_find_override(const struct http_head *head);
/* Whether a request's trailers, with their blank line, hold a header that frames or routes. */
bool head_is_in_trailers(const struct buffer *trailers);
bool head_is_websocket(const struct http_head *head);
bool head_accepts(const struct http_head *head, const struct handshake *handshake);
/* Whether the body is compressed, or otherwise not as it is meant to be read. */
bool head_is_encoded(const struct http_head *head);
/* Whether no header says that the body is anything but JSON or a form, in UTF-8. */
bool head_is_json_or_form(const struct http_head *head);
