/* A normalised path must be final and plain, and a rule must have one spelling. */
#include "net/parse/request.h"

#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void check_path(const char *text, size_t size)
{
    static const char *const traps[] = {"//", "/./", "/../", "%2F..%2F", "/..%2F", "%2F../", "%2E",
                                        "\\", "%5C", ";",    "%3B",      "%00",    "*"};
    static struct url_path first, second;

    if (url_path_normalise(text, size, &first) || strlen(first.literal) + 8 > URL_PATH_SIZE)
        return;
    if (url_path_normalise(first.literal, strlen(first.literal), &second) ||
        strcmp(first.literal, second.literal) != 0 || strcmp(first.resolved, second.resolved) != 0)
        abort();
    if (url_path_normalise(first.resolved, strlen(first.resolved), &second) ||
        strcmp(first.resolved, second.resolved) != 0)
        abort();
    if (strlen(first.resolved) < URL_PATTERN_SIZE &&
        !url_path_matches(first.resolved, first.resolved))
        abort();
    if (url_path_matches("/*", first.resolved) == url_path_hides_delimiter(first.resolved))
        abort();
    first.resolved[strcspn(first.resolved, "?")] = '\0';
    for (size_t i = 0; i < sizeof traps / sizeof *traps; i++)
        if (strstr(first.resolved, traps[i]))
            abort();
}

static void check_rule(const char *text)
{
    struct request_pattern first, second;
    char canonical[REQUEST_TEXT_SIZE];
    struct error error;

    if (request_pattern_parse(text, &first, &error) < 0)
        return;
    request_pattern_format(&first, canonical);
    if (request_pattern_parse(canonical, &second, &error) < 0 || first.methods != second.methods ||
        first.is_tls != second.is_tls || first.host.port != second.host.port ||
        strcmp(first.host.name, second.host.name) != 0 || strcmp(first.path, second.path) != 0)
        abort();
    url_path_matches(first.path, "/a/b%2Fc%20?d=e&f");
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *text = strndup(size ? (const char *)data : "", size);

    check_path((const char *)data, size);
    if (text)
        check_rule(text);
    free(text);
    return 0;
}
