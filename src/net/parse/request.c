#include "net/parse/request.h"

#include "util/arena.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

#define EXAMPLE "as in GET https://example.com/docs/*"
#define SEPARATORS " \t,|"

static const char *const methods[] = {
    "GET",      "HEAD",      "POST",   "PUT",   "PATCH", "DELETE", "OPTIONS", "QUERY",
    "PROPFIND", "PROPPATCH", "REPORT", "MKCOL", "COPY",  "MOVE",   "LOCK",    "UNLOCK",
};

uint32_t request_method_bit(const char *method, size_t length)
{
    for (size_t i = 0; i < COUNT(methods); i++)
        if (strlen(methods[i]) == length && memcmp(methods[i], method, length) == 0)
            return 1u << i;
    return REQUEST_METHOD_OTHER;
}

static int add_method(const char *word, size_t length, uint32_t *bits, struct error *error)
{
    if (length == 1 && *word == '*') {
        *bits = UINT32_MAX;
        return 0;
    }
    for (size_t i = 0; i < COUNT(methods); i++)
        if (strlen(methods[i]) == length && strncasecmp(methods[i], word, length) == 0) {
            *bits |= 1u << i;
            return 0;
        }
    if (memchr(word, '.', length) || memchr(word, '/', length))
        return fail(error, "the URL must begin with https:// or http://, " EXAMPLE);
    error_set(error, "'%.*s' is not a method: give * for any, or some of",
              (int)(length < 60 ? length : 60), word);
    for (size_t i = 0; i < COUNT(methods); i++)
        error_append(error, "%s %s", i ? "," : "", methods[i]);
    return -1;
}

static int parse_host(const char *text, size_t length, struct request_pattern *pattern,
                      struct error *error)
{
    struct host_pattern *host = &pattern->host;

    if (host_pattern_parse(text, length, host, error) < 0)
        return -1;
    if (host->kind == HOSTS_PUBLIC)
        return fail(error, "a request rule cannot be for every host: name one, or *.example.com");
    if (host->ports == PORTS_WEB) {
        host->ports = PORTS_ONE;
        host->port = pattern->is_tls ? 443 : 80;
    }
    return 0;
}

static int parse_path(const char *text, size_t length, struct request_pattern *pattern,
                      struct error *error)
{
    struct url_path path;

    /* It could mean the front page or the whole site. */
    if (*text != '/')
        return fail(error, "the URL has no path: add /* for all of them, or / for that one");
    const char *problem = url_path_normalise_pattern(text, length, &path);
    if (problem)
        return fail(error, "the path %s, so no request could match it", problem);
    if (strcmp(path.literal, path.resolved) != 0)
        return fail(error, "write the path without . and .. and doubled slashes, as %.300s",
                    path.resolved);
    if (strlen(path.literal) >= sizeof pattern->path)
        return fail(error, "the path is longer than %zu bytes: end it with *",
                    sizeof pattern->path - 1);
    memcpy(pattern->path, path.literal, strlen(path.literal) + 1);
    return 0;
}

int request_pattern_parse(const char *text, struct request_pattern *pattern, struct error *error)
{
    memset(pattern, 0, sizeof *pattern);
    for (;;) {
        text += strspn(text, SEPARATORS);
        pattern->is_tls = strncasecmp(text, "https://", 8) == 0;
        if (pattern->is_tls || strncasecmp(text, "http://", 7) == 0)
            break;
        size_t length = strcspn(text, SEPARATORS);
        if (!length)
            return fail(error, "the URL is missing: give methods and a URL as one value, " EXAMPLE);
        if (add_method(text, length, &pattern->methods, error) < 0)
            return -1;
        text += length;
    }
    if (!pattern->methods)
        return fail(error, "put the methods, or * for any, before the URL, " EXAMPLE);

    const char *host = strchr(text, '/') + 2, *path = host + strcspn(host, "/?# \t");
    size_t length = strcspn(path, " \t");
    if (path[length + strspn(path + length, " \t")])
        return fail(
            error,
            "something follows the URL: give each rule by itself, and write a space as %%20");
    if (parse_host(host, path - host, pattern, error) < 0)
        return -1;
    return parse_path(path, length, pattern, error);
}

void request_pattern_format(const struct request_pattern *pattern, char text[REQUEST_TEXT_SIZE])
{
    struct host_pattern host = pattern->host;
    char name[HOST_TEXT_SIZE], *out = text;

    if (pattern->methods & REQUEST_METHOD_OTHER)
        *out++ = '*';
    else
        for (size_t i = 0; i < COUNT(methods); i++)
            if (pattern->methods & 1u << i)
                out = stpcpy(stpcpy(out, out == text ? "" : ","), methods[i]);
    if (host.ports == PORTS_ONE && host.port == (pattern->is_tls ? 443 : 80))
        host.ports = PORTS_WEB;
    host_pattern_format(&host, name);
    snprintf(out, REQUEST_TEXT_SIZE - (out - text), " http%s://%s%s", pattern->is_tls ? "s" : "",
             name, pattern->path);
}
