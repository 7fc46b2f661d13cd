/* The heads of HTTP/1 messages. Bytes in, a struct out, no I/O. */
#pragma once

#include "net/parse/host.h"
#include "net/parse/http_body.h"
#include "util/buffer.h"

enum {
    HTTP_HEAD_MAX = 65536,
    PROXY_HEAD_MAX =
        16384, /* of a connection's first request to a proxy, or the answer to CONNECT */
};

/* Points into the bytes that were parsed. */
struct http_text {
    const char *at;
    size_t length;
};

struct http_field {
    struct http_text name, value;
};

struct http_head {
    size_t length;         /* with its blank line */
    struct http_text line; /* the first, without its end */
    struct http_text fields;
    struct http_text method, uri; /* of a request */
    struct http_text host;        /* `at` is NULL without that header */
    int status;                   /* of a response */
    bool is_old;                  /* HTTP/1.0 */
    bool closes;                  /* its sender will not use the connection again */
    bool upgrades;
    bool is_from_proxy; /* an error page that squid or tinyproxy signed */
    bool is_misframed;  /* a response with no body, whose framing headers are at odds */
    struct http_body body;
};

struct http_request {
    struct http_head head;
    bool is_connect;
    bool is_plain;         /* an http:// or ws:// URL */
    struct target target;  /* of CONNECT, or of an absolute URL */
    struct http_text path; /* what follows the URL's host */
};

/* These return 1 for a whole head, 0 if the bytes could still become one, and -1 if they cannot. */

/* A request to a server. `target` is zeroed unless the first line names one. */
int http_origin_request_parse(const char *bytes, size_t length, struct http_request *request,
                              struct error *error);
/* A request to a proxy: it names a target, with which a plain request's Host agrees. */
int http_request_parse(const char *bytes, size_t length, struct http_request *request,
                       struct error *error);
/* A response. One to HEAD has no body, whatever its headers say. */
int http_response_parse(const char *bytes, size_t length, bool answers_head, struct http_head *head,
                        struct error *error);

/* In any case of letters. */
bool text_is(struct http_text text, const char *word);
/* Takes one off the front of header lines that have been parsed. */
bool http_next_field(struct http_text *rest, struct http_field *field);
bool http_method_is(const struct http_head *head, const char *method);
/* Appends the first line for a server, or with the URL's `authority` for a further proxy. */
void http_copy_request_line(const struct http_request *request, const char *authority,
                            struct buffer *out);
/* Appends the header lines that are meant for the next hop too, less Host and `left_out`. */
void http_copy_fields(const struct http_head *head, const char *left_out, struct buffer *out);
/* Ends a head with its Connection header. */
void http_end_head(struct buffer *out, bool upgrades, bool closes);
/* Appends the request for a tunnel through an upstream proxy. `login` may be empty. */
void http_format_connect(struct buffer *request, const struct target *target, const char *login);
/* Appends a response of sbx's own. `is_head` says that it answers HEAD, and so has no body. */
void http_format_refusal(struct buffer *response, bool is_head, int status, const char *text);

/* Of those at the front. Some programs send a spare one after a body. */
size_t http_count_line_ends(const char *bytes, size_t length);
/* Collects a head, less spare line ends, up to its blank line. Returns how many bytes it took. */
size_t http_head_append(struct buffer *head, const char *bytes, size_t length);
bool http_head_is_whole(const struct buffer *head);

enum http_guess {
    HTTP_MAYBE,
    HTTP_YES,
    HTTP_NO,
};

/* Whether a lenient server would take a connection's first bytes for an HTTP/1 request. */
enum http_guess http_guess(const char *bytes, size_t length);
