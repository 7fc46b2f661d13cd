#include "net/tls/heads.h"

#include <ctype.h>
#include <fnmatch.h>
#include <nettle/base64.h>
#include <nettle/sha1.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

/* By these a server may take another host, and then method or path, than the request's own. */
#define OTHER_HOST                                                                                 \
    "X-Forwarded-Host", "X-Forwarded-Server", "X-Original-Host", "X-Host", "X-HTTP-Host-Override", \
        "Forwarded"
static const char *const host_overrides[] = {OTHER_HOST};
static const char *const overrides[] = {
    OTHER_HOST,          "X-HTTP-Method-Override", "X-HTTP-Method",  "X-Method-Override",
    "X-Original-Method", "X-Forwarded-Method",     "X-Original-URL", "X-Original-URI",
    "X-Rewrite-URL",     "X-Forwarded-URI",
};

/*
 * No credential belongs in these, and servers store them, route by them, or repeat them split or
 * cut short, which no mask sees through.
 */
static const char *const plain_headers[] = {
    "accept",
    "accept-*",
    "access-control-*",
    "content-*",
    "if-*",
    "*range",
    "cache-control",
    "expect",
    "expires",
    "prefer",
    "from",
    "origin",
    "referer",
    "*user-agent",
    "via",
    "link",
    "slug",
    "destination",
    "trailer",
    "*location",
    "*-url",
    "*-uri",
    "*-host",
    "x-*method*",
    "x-forwarded-for",
    "x-forwarded-p*",
    "x-real-ip",
    "*-version",
    "sec-websocket-key",
    "*request-id",
    "*correlation-id",
    "traceparent",
    "tracestate",
    "*trace-id",
    "baggage",
    "idempotency-key",
    "x-*-meta-*",
    "x-amz-tagging",
};

/* CGI and its heirs read "_" in a name as "-", PHP "." too, and some servers any sign. */
static char fold(char byte)
{
    return (char)(isalnum((unsigned char)byte) ? tolower((unsigned char)byte) : '-');
}

static bool reads(struct http_text text, const char *word)
{
    if (text.length != strlen(word))
        return false;
    for (size_t i = 0; i < text.length; i++)
        if (fold(text.at[i]) != fold(word[i]))
            return false;
    return true;
}

/* Whether the header is there with any value but `usual`, which may be NULL. */
static bool has_other(const struct http_head *head, const char *name, const char *usual)
{
    struct http_text rest = head->fields;

    for (struct http_field field; http_next_field(&rest, &field);)
        if (reads(field.name, name) && field.value.length && !(usual && reads(field.value, usual)))
            return true;
    return false;
}

const char *head_find_override(const struct http_head *head)
{
    for (size_t i = 0; i < COUNT(overrides); i++)
        if (has_other(head, overrides[i], NULL))
            return overrides[i];
    return NULL;
}

bool head_is_in_trailers(const struct buffer *trailers)
{
    const struct http_head head = {.fields = {trailers->data, trailers->length - strlen("\r\n")}};

    return head_find_override(&head) || has_other(&head, "Host", NULL) ||
           has_other(&head, "Content-Length", NULL) || has_other(&head, "Transfer-Encoding", NULL);
}

/* The first such header's value. `at` is NULL if there is none. */
static struct http_text value_of(const struct http_head *head, const char *name)
{
    struct http_text rest = head->fields;

    for (struct http_field field; http_next_field(&rest, &field);)
        if (text_is(field.name, name))
            return field.value;
    return (struct http_text){0};
}

static void answer_key(struct http_text key, char answer[ACCEPT_LENGTH])
{
    static const char suffix[] = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"; /* of RFC 6455 */
    uint8_t digest[SHA1_DIGEST_SIZE];
    struct sha1_ctx hash;

    sha1_init(&hash);
    sha1_update(&hash, key.length, (const uint8_t *)key.at);
    sha1_update(&hash, strlen(suffix), (const uint8_t *)suffix);
    sha1_digest(&hash, sizeof digest, digest);
    base64_encode_raw(answer, sizeof digest, digest);
}

static void put_own_key(struct handshake *handshake, struct http_text clients, struct buffer *out)
{
    char key[BASE64_ENCODE_RAW_LENGTH(sizeof handshake->nonce)];

    base64_encode_raw(key, sizeof handshake->nonce, handshake->nonce);
    answer_key((struct http_text){key, sizeof key}, handshake->expected);
    answer_key(clients, handshake->shown);
    buffer_format(out, "Sec-WebSocket-Key: %.*s\r\n", (int)sizeof key, key);
}

bool head_accepts(const struct http_head *head, const struct handshake *handshake)
{
    struct http_text answer = value_of(head, "Sec-WebSocket-Accept");

    return head_is_websocket(head) && answer.length == ACCEPT_LENGTH &&
           memcmp(answer.at, handshake->expected, ACCEPT_LENGTH) == 0;
}

bool head_is_websocket(const struct http_head *head)
{
    return has_other(head, "Upgrade", NULL) && !has_other(head, "Upgrade", "websocket");
}

bool head_is_encoded(const struct http_head *head)
{
    return has_other(head, "Content-Encoding", "identity");
}

static bool is_json_or_form(struct http_text type)
{
    static const char *const types[] = {"application/json", "application/x-www-form-urlencoded"};
    static const char *const charsets[] = {"", ";charset=utf-8", "; charset=utf-8"};
    char whole[64];

    for (size_t i = 0; i < sizeof types / sizeof *types; i++)
        for (size_t j = 0; j < sizeof charsets / sizeof *charsets; j++)
            if ((size_t)snprintf(whole, sizeof whole, "%s%s", types[i], charsets[j]) ==
                    type.length &&
                strncasecmp(type.at, whole, type.length) == 0)
                return true;
    return false;
}

bool head_is_json_or_form(const struct http_head *head)
{
    struct http_text rest = head->fields;

    for (struct http_field field; http_next_field(&rest, &field);)
        if (reads(field.name, "Content-Type") && !is_json_or_form(field.value))
            return false;
    return !head_is_encoded(head);
}

/* Returns whether it changed anything. */
static bool put_secrets(struct rewrite *rewrite, char *text, size_t length)
{
    bool has_changed = false;

    for (size_t i = 0; i < MOST_SECRETS; i++) {
        uint64_t bit = UINT64_C(1) << i;
        if (!(rewrite->served & bit))
            continue;
        const struct mask *secret = &rewrite->secrets[i];
        struct mask reverse = {secret->shown, rewrite->expired & bit ? secret->shown : secret->real,
                               secret->length};
        if (mask_replace(&reverse, text, length, length)) {
            rewrite->found |= bit;
            has_changed |= !(rewrite->expired & bit);
        }
    }
    return has_changed;
}

static void put_secrets_in_basic(struct rewrite *rewrite, char *text, size_t length)
{
    static char plain[HTTP_HEAD_MAX], coded[HTTP_HEAD_MAX + 4];
    struct base64_decode_ctx decoder;
    size_t size;

    for (; length && isspace((unsigned char)*text); length--)
        text++;
    while (length && text[length - 1] == '=')
        length--;
    base64_decode_init(&decoder);
    if (length > sizeof plain ||
        !base64_decode_update(&decoder, &size, (uint8_t *)plain, length, text) ||
        (size * 4 + 2) / 3 != length || !put_secrets(rewrite, plain, size))
        return;
    base64_encode_raw(coded, size, (uint8_t *)plain);
    buffer_free(rewrite->basic);
    buffer_add(rewrite->basic, coded, length);
    buffer_add(rewrite->basic, text, length);
    memcpy(text, coded, length);
    explicit_bzero(plain, size);
    explicit_bzero(coded, length);
}

static bool is_plain(struct http_text name)
{
    char spelled[256] = "";

    for (size_t i = 0; i < name.length && i < sizeof spelled - 1; i++)
        spelled[i] = fold(name.at[i]);
    for (size_t i = 0; i < COUNT(plain_headers); i++)
        if (fnmatch(plain_headers[i], spelled, 0) == 0)
            return true;
    return name.length >= sizeof spelled;
}

static bool has_placeholder(const struct rewrite *rewrite, struct http_text text)
{
    for (size_t i = 0; i < MOST_SECRETS; i++)
        if (rewrite->served >> i & 1 &&
            memmem(text.at, text.length, rewrite->secrets[i].shown, rewrite->secrets[i].length))
            return true;
    return false;
}

static void put_secrets_in_fields(struct rewrite *rewrite, struct buffer *fields)
{
    struct http_text rest = {fields->data, fields->length};

    for (struct http_field field; http_next_field(&rest, &field);) {
        char *value = fields->data + (field.value.at - fields->data);
        if (!has_placeholder(rewrite, field.value)) {
            if (field.value.length > 6 && strncasecmp(value, "Basic ", 6) == 0 &&
                !is_plain(field.name))
                put_secrets_in_basic(rewrite, value + 6, field.value.length - 6);
        } else if (is_plain(field.name)) {
            snprintf(rewrite->passed_over, sizeof rewrite->passed_over, "%.*s",
                     (int)field.name.length, field.name.at);
        } else {
            put_secrets(rewrite, value, field.value.length);
        }
    }
}

/* Compression would hide an echo from the masks, and a range could fetch it in parts. */
static bool stays(const struct rewrite *rewrite, struct http_text name)
{
    bool has_secret = rewrite->found & ~rewrite->expired;

    /* With another sign for the "-" they have not framed the request here, and might there. */
    if (reads(name, "Content-Length") || reads(name, "Transfer-Encoding"))
        return text_is(name, "Content-Length") || text_is(name, "Transfer-Encoding");
    for (size_t i = 0; has_secret && i < COUNT(host_overrides); i++)
        if (reads(name, host_overrides[i]))
            return false;
    if (reads(name, "Upgrade"))
        return rewrite->upgrades;
    if (reads(name, "Sec-WebSocket-Key"))
        return !rewrite->upgrades;
    if (reads(name, "Accept-Encoding") || reads(name, "Grpc-Accept-Encoding") ||
        reads(name, "Connect-Accept-Encoding") || reads(name, "Sec-WebSocket-Extensions"))
        return !rewrite->served && !rewrite->reads_response;
    if (reads(name, "Range") || reads(name, "Request-Range") || reads(name, "If-Range"))
        return !has_secret;
    return true;
}

void head_rewrite_request(const struct http_request *request, struct rewrite *rewrite,
                          struct buffer *out)
{
    const struct http_head *head = &request->head;
    struct http_text key = value_of(head, "Sec-WebSocket-Key");
    struct http_text host =
        head->host.length ? head->host : (struct http_text){rewrite->host, strlen(rewrite->host)};
    BUFFER(fields, (size_t)2 * HTTP_HEAD_MAX);

    /* Any other protocol would carry requests that nothing checks. */
    rewrite->upgrades = head->upgrades && rewrite->handshake && key.length &&
                        head_is_websocket(head) && http_method_is(head, "GET") &&
                        head->body.state == BODY_DONE;
    http_copy_fields(head, "", &fields);
    out->full |= fields.full;
    if (fields.full)
        return;
    /* These exist to repeat the request. */
    if (!text_is(head->method, "TRACE") && !text_is(head->method, "TRACK"))
        put_secrets_in_fields(rewrite, &fields);

    http_copy_request_line(request, rewrite->login ? rewrite->host : NULL, out);
    buffer_format(out, "Host: %.*s\r\n", (int)host.length, host.at);
    struct http_text rest = {fields.data, fields.length};
    for (struct http_field field; http_next_field(&rest, &field);)
        if (stays(rewrite, field.name))
            buffer_add(out, field.name.at, rest.at - field.name.at);
    if (rewrite->upgrades)
        put_own_key(rewrite->handshake, key, out);
    if (rewrite->served || rewrite->reads_response)
        buffer_add_string(out, "Accept-Encoding: identity\r\n");
    if (rewrite->login && *rewrite->login)
        buffer_format(out, "Proxy-Authorization: Basic %s\r\n", rewrite->login);
    http_end_head(out, rewrite->upgrades, rewrite->closes);
    if (fields.data)
        explicit_bzero(fields.data, fields.length);
}

void head_copy_response_fields(const struct http_head *head, bool has_secret, struct buffer *out)
{
    /* A client that is offered ranges may take the whole body for the part that it asked for. */
    bool hides_ranges = has_secret && has_other(head, "Accept-Ranges", "none");

    http_copy_fields(head, hides_ranges ? "Accept-Ranges" : "", out);
    if (hides_ranges)
        buffer_add_string(out, "Accept-Ranges: none\r\n");
}
