#include "net/parse/url_path.h"

#include "util/words.h"

static const char HEX[] = "0123456789ABCDEF";

static bool is_unreserved(int c)
{
    return ((c | 0x20) >= 'a' && (c | 0x20) <= 'z') || is_in((char)c, "0123456789-._~");
}

static int hex_value(int c)
{
    c = c >= 'a' && c <= 'f' ? c - 0x20 : c;
    return is_in((char)c, HEX) ? (int)(strchr(HEX, c) - HEX) : -1;
}

/* The byte that the escape at `text` stands for, or -1. */
static int escaped_byte(const char *text, size_t length)
{
    if (length < 3 || *text != '%')
        return -1;
    int high = hex_value(text[1]), low = hex_value(text[2]);
    return high < 0 || low < 0 ? -1 : high << 4 | low;
}

static const char *path_byte_problem(int c, bool is_escaped)
{
    if (c < ' ' || c == 0x7f)
        return "has an encoded control character";
    if (c == '\\')
        return "has a backslash";
    if (c == ';')
        return "has a semicolon";
    if (c == '.' && is_escaped)
        return "has an encoded dot";
    return c == '%' && !is_escaped ? "has a % that begins no escape" : NULL;
}

/* Servers decode a path before they read it, but split a query first. */
static bool is_written_bare(int c, bool is_escaped, bool in_query)
{
    if (is_unreserved(c))
        return true;
    if (is_in((char)c, "!$&()+,:=@"))
        return !in_query || !is_escaped;
    return !is_escaped && is_in((char)c, "/?;");
}

static const char *respell(const char *text, size_t length, bool is_pattern, char *out)
{
    const char *last = out + URL_PATH_SIZE - sizeof "%XX";
    bool in_query = false;

    for (size_t at = 0; at < length;) {
        int decoded = escaped_byte(text + at, length - at);
        bool is_escaped = decoded >= 0;
        int c = is_escaped ? decoded : (unsigned char)text[at];
        const char *problem = in_query ? NULL : path_byte_problem(c, is_escaped);

        if (!c)
            return "has a NUL";
        if (!is_escaped && (c <= ' ' || c == 0x7f || c == '#'))
            return "has a space, a # or a control character";
        if (problem)
            return problem;
        if (out > last)
            return "is too long";
        if (is_written_bare(c, is_escaped, in_query) || (is_pattern && c == '*' && !is_escaped)) {
            *out++ = (char)c;
        } else {
            *out++ = '%';
            *out++ = HEX[c >> 4];
            *out++ = HEX[c & 15];
        }
        in_query |= c == '?' && !is_escaped;
        at += is_escaped ? 3 : 1;
    }
    *out = '\0';
    return NULL;
}

static size_t token_size(const char *text)
{
    return *text == '%' ? 3 : 1;
}

static bool is_encoded_delimiter(const char *text)
{
    return after_prefix(text, "%2F") || after_prefix(text, "%3F") || after_prefix(text, "%23");
}

/* Whether a server that decodes first, or trims spaces, could find "." or ".." beginning here. */
static bool is_disguised_dots(const char *piece, bool follows_slash)
{
    const char *end = piece;

    while (*end == '.' || after_prefix(end, "%20"))
        end += token_size(end);
    size_t length = end - piece;
    if (!memchr(piece, '.', length))
        return false;
    if (is_encoded_delimiter(end))
        return true;
    return (!*end || is_in(*end, "/?")) && (!follows_slash || length > 2);
}

/* What only shows once each byte has one spelling. */
static const char *spelling_problem(const char *path)
{
    for (const char *at = path; *at && *at != '?'; at += token_size(at)) {
        if (after_prefix(at, "%25") &&
            ((hex_value(at[3]) >= 0 && hex_value(at[4]) >= 0) ||
             (is_in(at[3], "uU") && hex_value(at[4]) >= 0 && hex_value(at[5]) >= 0)))
            return "is encoded twice";
        if (after_prefix(at, "%C0") || after_prefix(at, "%C1") || after_prefix(at, "%E0%8") ||
            after_prefix(at, "%E0%9") || after_prefix(at, "%F0%8"))
            return "has overlong UTF-8";
        if ((*at == '/' || after_prefix(at, "%2F")) &&
            is_disguised_dots(at + token_size(at), *at == '/'))
            return "has dots that a server could take for a step up";
    }
    return NULL;
}

static const char *resolve_dots(const char *in, char *resolved)
{
    char *out = resolved;
    bool has_empty = false;

    while (*in == '/') {
        size_t length = 1 + strcspn(in + 1, "/?");
        /* An empty name counts as ".". */
        bool is_dots = length <= 3 && strspn(in + 1, ".") == length - 1;

        has_empty |= length == 1;
        if (!is_dots) {
            out = mempcpy(out, in, length);
        } else if (length == 3) {
            /* Some servers step over the empty name, and some over the one before it. */
            if (has_empty)
                return "has .. after a doubled slash";
            if (out == resolved)
                return "climbs above the root";
            out = memrchr(resolved, '/', out - resolved);
        }
        in += length;
        if (is_dots && *in != '/')
            *out++ = '/';
    }
    memcpy(out, in, strlen(in) + 1);
    return NULL;
}

static const char *normalise(const char *text, size_t length, bool is_pattern,
                             struct url_path *path)
{
    if (!length || *text != '/')
        return "does not begin with a slash";
    return respell(text, length, is_pattern, path->literal)
               ?: spelling_problem(path->literal)
                      ?: resolve_dots(path->literal, path->resolved);
}

const char *url_path_normalise(const char *text, size_t length, struct url_path *path)
{
    return normalise(text, length, false, path);
}

const char *url_path_normalise_pattern(const char *text, size_t length, struct url_path *path)
{
    return normalise(text, length, true, path);
}

/* A path, or a query. */
struct part {
    const char *at;
    size_t length;
};

static bool wildcard_takes(struct part pattern, size_t at, const char *token, bool in_query)
{
    bool is_last = at + 1 == pattern.length;
    bool is_double = !is_last && pattern.at[at + 1] == '*';

    if (in_query)
        return is_double || !is_in(*token, "&;");
    return !is_encoded_delimiter(token) && (is_double || is_last || *token != '/');
}

/* Follows every way through the pattern at once, so that no path can make it slow. */
static bool part_matches(struct part pattern, struct part text, bool in_query)
{
    bool states[2][URL_PATTERN_SIZE], *now = states[0], *next = states[1];

    if (pattern.length >= URL_PATTERN_SIZE)
        return false;
    memset(now, 0, pattern.length + 1);
    now[0] = true;
    for (const char *token = text.at;; token += token_size(token)) {
        bool is_alive = false;

        for (size_t at = 0; at < pattern.length; at++)
            now[at + 1] |= now[at] && pattern.at[at] == '*';
        if (token >= text.at + text.length)
            return now[pattern.length];
        memset(next, 0, pattern.length + 1);
        for (size_t at = 0; at < pattern.length; at++) {
            if (!now[at])
                continue;
            if (pattern.at[at] == '*' && wildcard_takes(pattern, at, token, in_query))
                is_alive = next[at] = true;
            else if (strncmp(pattern.at + at, token, token_size(token)) == 0)
                is_alive = next[at + token_size(token)] = true;
        }
        if (!is_alive)
            return false;
        bool *spent = now;
        now = next;
        next = spent;
    }
}

static struct part path_of(const char *text)
{
    return (struct part){text, strcspn(text, "?")};
}

static struct part query_of(const char *text)
{
    const char *query = (strchr(text, '?') ?: "?") + 1;

    return (struct part){query, strlen(query)};
}

bool url_path_matches(const char *pattern, const char *path)
{
    return part_matches(path_of(pattern), path_of(path), false) &&
           (!strchr(pattern, '?') || part_matches(query_of(pattern), query_of(path), true));
}

bool url_path_hides_delimiter(const char *path)
{
    for (; *path && *path != '?'; path++)
        if (is_encoded_delimiter(path))
            return true;
    return false;
}

bool url_path_names_method(const char *path)
{
    /* PHP reads a dot in a name as "_", and skips blanks before it. */
    static const char *const names[] = {"_method",     ".method",       "_httpmethod",
                                        "$httpmethod", "%24httpmethod", "x-http-method-override"};

    for (const char *at = strchr(path, '?'); at; at = strpbrk(at, "&;")) {
        for (at++; *at == '+' || after_prefix(at, "%20");)
            at += token_size(at);
        for (size_t i = 0; i < COUNT(names); i++) {
            size_t length = strlen(names[i]);
            if (strncasecmp(at, names[i], length) == 0 && is_in(at[length], "=%["))
                return true;
        }
    }
    return false;
}
