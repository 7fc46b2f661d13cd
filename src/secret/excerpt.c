/* secrets.h judges what is secret. This adds the places where package registries put tokens. */
#include "secret/excerpt.h"

#include "secret/secrets.h"
#include "util/words.h"

#include <ctype.h>
#include <fnmatch.h>

#define URL_ENDS " \t\r\n\"'<>"

enum {
    SHORTEST_PATH_TOKEN = 16, /* Cloudsmith's */
    MOST_MASKED_BYTES = 16 << 20,
};

/* Names such as ContosoDevOpsFeed change case too, but are mostly in lower case. */
static bool is_mixed_like_token(const char *part, size_t length)
{
    size_t upper = 0, lower = 0, dashes = 0, changes = 0;

    for (size_t i = 0; i < length; i++) {
        bool is_lower = islower((unsigned char)part[i]), is_upper = isupper((unsigned char)part[i]);
        if (!is_lower && !is_upper && !strchr("0123456789-_", part[i]))
            return false;
        upper += is_upper;
        lower += is_lower;
        dashes += part[i] == '-' || part[i] == '_';
        changes += i && is_lower != (islower((unsigned char)part[i - 1]) != 0);
    }
    return upper > 1 && dashes <= 2 && lower * 10 <= length * 7 && changes * 4 >= length;
}

/* conda writes /t/TOKEN, MyGet /auth/TOKEN, and Gemfury and Cloudsmith put it first. */
static bool is_path_token(const char *previous, const char *part, size_t length)
{
    if (length < SHORTEST_PATH_TOKEN || *part == '$')
        return false;
    if (after_prefix(previous, "t/") || after_prefix(previous, "auth/"))
        return true;
    return is_long_hexadecimal(part, length) || is_known_token(part, length) ||
           is_random_text(part, length) || is_mixed_like_token(part, length);
}

const char *excerpt_without_path_tokens(const char *text)
{
    char *kept = arena_alloc(strlen(text) + 1), *out = kept;

    for (const char *url; (url = strstr(text, "://"));) {
        const char *previous = "", *at = url + 3 + strcspn(url + 3, "/" URL_ENDS);
        out = mempcpy(out, text, at - text);
        while (*at == '/') {
            const char *part = at + 1;
            size_t length = strcspn(part, "/?#," URL_ENDS);
            if (is_path_token(previous, part, length))
                out = stpcpy(out, "/" SECRET_FILLER);
            else
                out = mempcpy(out, at, length + 1);
            previous = part;
            at = part + length;
        }
        text = at;
    }
    memcpy(out, text, strlen(text) + 1);
    return kept;
}

/* Maven's own settings.xml has sample passwords in its comments. */
static const char *without_xml_comments(const char *text)
{
    char *kept = arena_alloc(strlen(text) + 1), *out = kept;

    for (const char *start; (start = strstr(text, "<!--"));) {
        const char *end = strstr(start, "-->");
        out = mempcpy(out, text, start - text);
        text = end ? end + strlen("-->") : "";
    }
    memcpy(out, text, strlen(text) + 1);
    return kept;
}

/* Of <password>, <value> in an HTTP header, and a property such as <sonar.token>. */
static const char *without_secret_elements(const char *text)
{
    BUFFER(out, MOST_MASKED_BYTES);

    for (const char *tag; (tag = strchr(text, '<'));) {
        size_t length = strcspn(tag + 1, "<>");
        const char *value = tag + 1 + length + (tag[1 + length] == '>');
        bool is_secret = isalpha((unsigned char)tag[1]) && tag[length] != '/' &&
                         (after_prefix(tag, "<value>") || is_secret_name(tag + 1, length));
        buffer_add(&out, text, value - text);
        text = value;
        if (is_secret && !after_prefix(value, "${")) {
            buffer_add_string(&out, SECRET_FILLER);
            text = strstr(value, "</") ?: "";
        }
    }
    buffer_add_string(&out, text);
    return buffer_keep(&out);
}

/* In apt's sources only a URL can be secret. A key's fingerprint would pass for a token. */
static void mask_lines_with_urls(const char *text, struct buffer *out)
{
    for (size_t length; *text; text += length) {
        length = strcspn(text, "\n");
        length += text[length] != '\0';
        const char *url = memmem(text, length, "://", 3) ?: text + length;
        buffer_add(out, text, url - text);
        secrets_replace(arena_slice(url, text + length - url), SYNTAX_SHELL, SECRET_FILLER, out);
    }
}

const char *excerpt_masked(const char *name, const char *text)
{
    bool is_xml = fnmatch("*.xml", name, 0) == 0;
    BUFFER(out, MOST_MASKED_BYTES);

    if (is_xml)
        text = without_xml_comments(text);
    const char *rest = excerpt_without_path_tokens(is_xml ? without_secret_elements(text) : text);
    if (is_xml || fnmatch("*.list", name, 0) == 0 || fnmatch("*.sources", name, 0) == 0)
        mask_lines_with_urls(rest, &out);
    else
        secrets_replace(rest, SYNTAX_SETTINGS, SECRET_FILLER, &out);
    return strcmp(buffer_string(&out), text) == 0 ? NULL : buffer_keep(&out);
}

/* Wider than the rule for secrets, since a table that is left out breaks little. */
static bool may_hold_secret(const char *table)
{
    each_word (word, "token passw secret credential auth key env", " ")
        if (strcasestr(table, word))
            return true;
    for (const char *url = table; (url = strstr(url, "://")); url++)
        if (strcspn(url, "@?") < strcspn(url, "\"'\n"))
            return true;
    return excerpt_masked("", table);
}

/* The length up to the next line that opens a table. */
static size_t table_length(const char *text)
{
    const char *at = text;

    while (*(at += strcspn(at, "\n")) && (at++, at[strspn(at, " \t")] != '['))
        continue;
    return at - text;
}

static char *without_comment_lines(const char *text)
{
    char *kept = arena_alloc(strlen(text) + 2), *out = kept;

    each_word (line, text, "\n")
        if (line[strspn(line, " \t")] != '#')
            out = stpcpy(stpcpy(out, line), "\n");
    return kept;
}

const char *excerpt_tables(const char *text, const char *names)
{
    text = without_comment_lines(text);
    char *kept = arena_alloc(strlen(text) + 1), *out = kept;

    /* In a string of several lines, a secret could pass for a table. */
    if (strstr(text, "\"\"\"") || strstr(text, "'''"))
        return kept;
    for (size_t length; (length = table_length(text)); text += length) {
        const char *table = arena_slice(text, length), *name = table + strspn(table, " \t");
        if (*name++ == '[' && !may_hold_secret(table) &&
            word_is_among(arena_slice(name, strcspn(name, ".]")), names))
            out = stpcpy(out, table);
    }
    return kept;
}
