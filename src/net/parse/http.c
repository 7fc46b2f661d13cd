#include "net/parse/http.h"

#include "util/escape.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

#define ALL_BUT_TRACE "Allow: GET, HEAD, POST, PUT, PATCH, DELETE, OPTIONS\r\n"

enum {
    METHOD_MAX = 16384, /* twice the line that nginx and Apache take */
    LENGTH_DIGITS_MAX = 18,
    CONNECTION_WORDS_MAX = 32,
};

static const struct {
    const char *prefix;
    uint16_t port;
} schemes[] = {{"http://", 80}, {"https://", 443}, {"ws://", 80}, {"wss://", 443}, {"ftp://", 21}};

/* What the header lines have said so far. */
struct notes {
    bool has_length, has_coding, has_upgrade, asks_upgrade, keeps_alive;
    bool answers_head;
    const char *bad_framing; /* of a response, which may turn out to have no body */
    uint64_t length;
    unsigned connection_words;
};

static struct http_text between(const char *at, const char *end)
{
    return (struct http_text){at, end - at};
}

static bool starts_with(struct http_text text, const char *prefix)
{
    return text.length >= strlen(prefix) && strncasecmp(text.at, prefix, strlen(prefix)) == 0;
}

bool text_is(struct http_text text, const char *word)
{
    return text.length == strlen(word) && starts_with(text, word);
}

static struct http_text trim(const char *at, const char *end)
{
    while (at < end && isspace((unsigned char)*at))
        at++;
    while (at < end && isspace((unsigned char)end[-1]))
        end--;
    return between(at, end);
}

/* Takes the text up to a separator off the front of `rest`. */
static struct http_text take(struct http_text *rest, char separator)
{
    const char *at = rest->at, *end = at + rest->length;
    const char *stop = memchr(at, separator, rest->length);

    *rest = between(stop ? stop + 1 : end, end);
    return trim(at, stop ?: end);
}

bool http_next_field(struct http_text *rest, struct http_field *field)
{
    if (!rest->length)
        return false;
    struct http_text line = take(rest, '\n');
    field->name = take(&line, ':');
    field->value = trim(line.at, line.at + line.length);
    return true;
}

static const char *skip_token(const char *at, const char *end)
{
    while (at < end && isgraph((unsigned char)*at) && !strchr("\"(),/:;<=>?@[\\]{}", *at))
        at++;
    return at;
}

bool http_method_is(const struct http_head *head, const char *method)
{
    return head->method.length == strlen(method) &&
           memcmp(head->method.at, method, head->method.length) == 0;
}

static bool parse_version(const char *at, struct http_head *head)
{
    head->is_old = at[7] == '0';
    return memcmp(at, "HTTP/1.", 7) == 0 && (at[7] == '0' || at[7] == '1');
}

/* wget and Python leave out an IPv6 address's brackets. The port is required, so it comes last. */
static int parse_tunnel_target(struct http_text uri, struct target *target, struct error *error)
{
    const char *colon = memrchr(uri.at, ':', uri.length);
    struct address address;
    BUFFER(text, (size_t)2 * HOST_TEXT_SIZE);

    if (!colon || !address_parse_v6(uri.at, colon - uri.at, &address))
        return target_parse(uri.at, uri.length, 0, target, error);
    buffer_format(&text, "[%.*s]%.*s", (int)(colon - uri.at), uri.at,
                  (int)(uri.at + uri.length - colon), colon);
    return target_parse(buffer_string(&text), text.full ? 0 : text.length, 0, target, error);
}

static int parse_uri(struct http_request *request, struct error *error)
{
    struct http_text uri = request->head.uri;
    const char *end = uri.at + uri.length;

    if (request->is_connect)
        return parse_tunnel_target(uri, &request->target, error);
    if (starts_with(uri, "/") || text_is(uri, "*"))
        return 0;
    for (size_t i = 0; i < COUNT(schemes); i++) {
        if (!starts_with(uri, schemes[i].prefix))
            continue;
        const char *host = uri.at + strlen(schemes[i].prefix), *stop = host;
        for (; stop < end && !strchr("/?#", *stop); stop++) {
            /* Servers differ on whether it ends the host. */
            if (*stop == '\\')
                return fail(error, "the URL's host holds a backslash");
            if (*stop == '@')
                host = stop + 1;
        }
        request->is_plain = schemes[i].port == 80;
        request->path = between(stop, end);
        return target_parse(host, stop - host, schemes[i].port, &request->target, error);
    }
    return fail(error, "the request's target must be a path, an http:// URL or CONNECT HOST:PORT");
}

static int parse_request_line(struct http_head *head, struct error *error)
{
    struct http_request *request = OWNER_OF(head, struct http_request, head);
    const char *line = head->line.at, *end = line + head->line.length;
    const char *method_end = skip_token(line, end), *space = NULL;

    if (method_end > line && method_end < end && *method_end == ' ')
        space = memchr(method_end + 1, ' ', end - method_end - 1);
    if (!space || end - space != sizeof " HTTP/1.1" - 1 || !parse_version(space + 1, head) ||
        memchr(line, '\t', head->line.length))
        return fail(error, "the first line must read METHOD TARGET HTTP/1.1");
    head->method = between(line, method_end);
    head->uri = between(method_end + 1, space);
    request->is_connect = http_method_is(head, "CONNECT");
    return parse_uri(request, error);
}

static int parse_proxy_line(struct http_head *head, struct error *error)
{
    if (parse_request_line(head, error) < 0)
        return -1;
    if (!OWNER_OF(head, struct http_request, head)->target.port)
        return fail(error,
                    "this port is sbx's proxy, which takes a whole URL or CONNECT HOST:PORT");
    return 0;
}

static bool parse_number(struct http_text text, uint64_t *number)
{
    *number = 0;
    for (size_t i = 0; i < text.length; i++) {
        if (i == LENGTH_DIGITS_MAX || !isdigit((unsigned char)text.at[i]))
            return false;
        *number = *number * 10 + (text.at[i] - '0');
    }
    return text.length > 0;
}

static int parse_status_line(struct http_head *head, struct error *error)
{
    const char *at = head->line.at;
    uint64_t status;

    if (head->line.length < 12 || !parse_version(at, head) || at[8] != ' ' ||
        !parse_number(between(at + 9, at + 12), &status) || status < 100 ||
        (head->line.length > 12 && at[12] != ' '))
        return fail(error, "the first line must read HTTP/1.1 STATUS REASON");
    head->status = (int)status;
    return 0;
}

static int note_connection(struct http_text value, struct http_head *head, struct notes *notes,
                           struct error *error)
{
    while (value.length) {
        struct http_text word = take(&value, ',');
        if (++notes->connection_words > CONNECTION_WORDS_MAX)
            return fail(error, "Connection lists too many words");
        head->closes |= text_is(word, "close");
        notes->keeps_alive |= text_is(word, "keep-alive");
        notes->asks_upgrade |= text_is(word, "upgrade");
    }
    return 0;
}

static int note_field(struct http_text line, struct http_head *head, struct notes *notes,
                      struct error *error)
{
    const char *end = line.at + line.length, *name_end = skip_token(line.at, end);
    /* Blanks before the colon are an error in a request, and are removed from a response. */
    const char *colon = head->status ? trim(name_end, end).at : name_end;

    if (name_end == line.at || colon == end || *colon != ':')
        return fail(error, "a header line must read NAME: VALUE");

    struct http_text name = between(line.at, name_end), value = trim(colon + 1, end);
    if (text_is(name, "Host")) {
        if (head->host.at && !head->status)
            return fail(error, "there are two Host headers");
        head->host = value;
    } else if (text_is(name, "Content-Length")) {
        uint64_t earlier = notes->length;
        if (!parse_number(value, &notes->length) ||
            (notes->has_length && (!head->status || earlier != notes->length)))
            notes->bad_framing = "Content-Length must be one number, given once";
        notes->has_length = true;
    } else if (text_is(name, "Transfer-Encoding")) {
        if (notes->has_coding || !text_is(value, "chunked"))
            notes->bad_framing = "Transfer-Encoding must be chunked, given once";
        notes->has_coding = true;
    } else if (text_is(name, "Connection") || text_is(name, "Proxy-Connection")) {
        return note_connection(value, head, notes, error);
    }
    notes->has_upgrade |= text_is(name, "Upgrade");
    head->is_from_proxy |=
        head->status >= 400 && (text_is(name, "X-Squid-Error") ||
                                (text_is(name, "Server") && starts_with(value, "tinyproxy")));
    return notes->bad_framing && !head->status ? fail(error, "%s", notes->bad_framing) : 0;
}

static int conclude(struct http_head *head, struct notes *notes, struct error *error)
{
    bool is_bodiless = notes->answers_head || head->status / 100 == 1 || head->status == 204 ||
                       head->status == 304;

    if (!notes->bad_framing && notes->has_coding && (notes->has_length || head->is_old))
        notes->bad_framing = "Transfer-Encoding goes with neither Content-Length nor HTTP/1.0";
    if (notes->bad_framing && !is_bodiless)
        return fail(error, "%s", notes->bad_framing);
    head->is_misframed = notes->bad_framing != NULL;
    head->closes |= head->is_misframed || (head->is_old && !notes->keeps_alive);
    head->upgrades = notes->has_upgrade && notes->asks_upgrade;
    if (is_bodiless)
        return 1;
    if (notes->has_coding)
        head->body.state = BODY_CHUNK_START;
    else if (notes->length)
        head->body = (struct http_body){.state = BODY_COUNTED, .left = notes->length};
    else if (!notes->has_length && head->status)
        head->body.state = BODY_UNTIL_CLOSE;
    return 1;
}

static bool has_control(const char *at, const char *end)
{
    for (; at < end; at++)
        if (((unsigned char)*at < ' ' && *at != '\t') || *at == 0x7f)
            return true;
    return false;
}

static int parse_head(const char *bytes, size_t length, struct http_head *head, bool answers_head,
                      int (*parse_line)(struct http_head *, struct error *), struct error *error)
{
    const char *limit = bytes + length;
    struct notes notes = {.answers_head = answers_head};

    for (const char *line = bytes; line < limit;) {
        const char *newline = memchr(line, '\n', limit - line), *end = newline ?: limit;
        if (end > line && end[-1] == '\r')
            end--;
        /* Also in a line that has not ended: a TLS client would never end it. */
        if (has_control(line, end))
            return fail(error, parse_line == parse_proxy_line
                                   ? "this port is sbx's proxy, which speaks plain HTTP"
                                   : "a line holds a control character");
        if (!newline)
            break;
        if (line == bytes) {
            head->line = between(line, end);
            head->fields.at = newline + 1;
            if (parse_line(head, error) < 0)
                return -1;
        } else if (end == line) {
            head->fields = between(head->fields.at, line);
            head->length = newline + 1 - bytes;
            return conclude(head, &notes, error);
        } else if (note_field(between(line, end), head, &notes, error) < 0) {
            return -1;
        }
        line = newline + 1;
    }
    return 0;
}

int http_origin_request_parse(const char *bytes, size_t length, struct http_request *request,
                              struct error *error)
{
    *request = (struct http_request){0};
    return parse_head(bytes, length, &request->head, false, parse_request_line, error);
}

int http_request_parse(const char *bytes, size_t length, struct http_request *request,
                       struct error *error)
{
    const struct http_text *host = &request->head.host;
    struct target named;

    *request = (struct http_request){0};
    int whole = parse_head(bytes, length, &request->head, false, parse_proxy_line, error);
    if (whole <= 0 || !request->is_plain || !host->at)
        return whole;
    if (target_parse(host->at, host->length, request->target.port, &named, error) < 0 ||
        !target_same_host(&named, &request->target) || named.port != request->target.port)
        return fail(error, "the Host header must name the URL's host");
    return 1;
}

int http_response_parse(const char *bytes, size_t length, bool answers_head, struct http_head *head,
                        struct error *error)
{
    *head = (struct http_head){0};
    return parse_head(bytes, length, head, answers_head, parse_status_line, error);
}

void http_copy_request_line(const struct http_request *request, const char *authority,
                            struct buffer *out)
{
    const struct http_head *head = &request->head;
    struct http_text path = request->target.port ? request->path : head->uri;
    const char *lead = starts_with(path, "/") ? "" : "/";

    /* About the server as a whole: a proxy is told so by an empty path, and a server by "*". */
    if (text_is(path, "*") || (!path.length && http_method_is(head, "OPTIONS"))) {
        lead = authority ? "" : "*";
        path.length = 0;
    }
    buffer_format(out, "%.*s %s%s%s%.*s HTTP/1.%d\r\n", (int)head->method.length, head->method.at,
                  authority ? "http://" : "", authority ?: "", lead, (int)path.length, path.at,
                  !head->is_old);
}

/* Fills in the names that Connection lists, and returns their count. */
static size_t list_connection(struct http_text fields, struct http_text *words)
{
    size_t count = 0;

    for (struct http_field field; http_next_field(&fields, &field);)
        while (text_is(field.name, "Connection") && field.value.length &&
               count < CONNECTION_WORDS_MAX)
            words[count++] = take(&field.value, ',');
    return count;
}

void http_copy_fields(const struct http_head *head, const char *left_out, struct buffer *out)
{
    struct http_text words[CONNECTION_WORDS_MAX];
    size_t count = list_connection(head->fields, words);

    for (struct http_text rest = head->fields; rest.length;) {
        struct http_text value = take(&rest, '\n'), name = take(&value, ':');
        bool stays = !starts_with(name, "Proxy-") && !text_is(name, "Connection") &&
                     !text_is(name, "Keep-Alive") && !text_is(name, "TE") &&
                     !text_is(name, "Host") && !text_is(name, left_out);
        for (size_t i = 0; i < count; i++)
            stays &= words[i].length != name.length ||
                     strncasecmp(words[i].at, name.at, name.length) != 0;
        if (text_is(name, "Upgrade"))
            stays = head->upgrades || head->status == 101;
        /* The body passes as it is, so its framing stays whatever Connection lists. */
        if (text_is(name, "Content-Length") || text_is(name, "Transfer-Encoding"))
            stays = !head->is_misframed;
        if (stays) {
            buffer_add(out, name.at, name.length);
            buffer_add_string(out, ":");
            buffer_add(out, value.at, value.length);
            buffer_add_string(out, "\r\n");
        }
    }
}

void http_end_head(struct buffer *out, bool upgrades, bool closes)
{
    const char *usual = closes ? "close" : "keep-alive";

    buffer_format(out, "Connection: %s\r\n\r\n", upgrades ? "Upgrade" : usual);
}

void http_format_connect(struct buffer *request, const struct target *target, const char *login)
{
    char text[HOST_TEXT_SIZE];

    target_format(target, text);
    buffer_format(request, "CONNECT %s HTTP/1.1\r\nHost: %s\r\n%s%s%s\r\n", text, text,
                  *login ? "Proxy-Authorization: Basic " : "", login, *login ? "\r\n" : "");
}

/* The text is also the reason phrase, which is all that many clients show of a failed CONNECT. */
void http_format_refusal(struct buffer *response, bool is_head, int status, const char *text)
{
    BUFFER(line, PROXY_HEAD_MAX);

    buffer_add_string(&line, "sbx: ");
    escape_into(&line, text, strlen(text));
    buffer_format(response,
                  "HTTP/1.1 %d %s\r\nContent-Type: text/plain; charset=utf-8\r\n"
                  "Content-Length: %zu\r\n%sConnection: close\r\n\r\n",
                  status, buffer_string(&line), line.length + 1,
                  status == 405 ? ALL_BUT_TRACE : "");
    if (!is_head)
        buffer_format(response, "%s\n", buffer_string(&line));
}

size_t http_count_line_ends(const char *bytes, size_t length)
{
    size_t count = 0;

    while (count < length && (bytes[count] == '\r' || bytes[count] == '\n'))
        count++;
    return count;
}

bool http_head_is_whole(const struct buffer *head)
{
    const char *end = buffer_string(head) + head->length;

    return (head->length >= 2 && memcmp(end - 2, "\n\n", 2) == 0) ||
           (head->length >= 3 && memcmp(end - 3, "\n\r\n", 3) == 0);
}

size_t http_head_append(struct buffer *head, const char *bytes, size_t length)
{
    size_t taken = head->length ? 0 : http_count_line_ends(bytes, length);

    while (taken < length && !head->full && !http_head_is_whole(head)) {
        const char *line = bytes + taken, *newline = memchr(line, '\n', length - taken);
        size_t size = newline ? (size_t)(newline + 1 - line) : length - taken;
        buffer_add(head, line, size);
        taken += size;
    }
    return taken;
}

static bool has_scheme(struct http_text uri)
{
    const char *end = uri.at + uri.length;

    return starts_with(between(skip_token(uri.at, end), end), "://");
}

enum http_guess http_guess(const char *bytes, size_t length)
{
    const char *end = bytes + length, *method = trim(bytes, end).at;
    const char *method_end = skip_token(method, end);

    if (method_end - method > METHOD_MAX)
        return HTTP_NO;
    if (method_end == end)
        return HTTP_MAYBE;
    if (!isspace((unsigned char)*method_end))
        return HTTP_NO;

    const char *newline = memchr(method_end, '\n', end - method_end);
    if (!newline)
        return HTTP_MAYBE;

    struct http_text rest = trim(method_end, newline);
    const char *word = rest.at + rest.length;
    while (word > rest.at && !isspace((unsigned char)word[-1]))
        word--;
    struct http_text version = between(word, rest.at + rest.length);
    if (starts_with(version, "HTTP/"))
        return text_is(trim(bytes, newline), "PRI * HTTP/2.0") ? HTTP_NO : HTTP_YES;
    /* HTTP/0.9 has no version, and can still name a host. A small "get" is memcached's. */
    bool is_get = method_end - method == 3 && memcmp(method, "GET", 3) == 0;
    return is_get && has_scheme(rest) ? HTTP_YES : HTTP_NO;
}
