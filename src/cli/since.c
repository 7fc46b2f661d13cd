#include "cli/since.h"

#include "policy/quantity.h"
#include "util/arena.h"

#include <stdbool.h>
#include <string.h>

static bool parse_date(const char *text, time_t *moment)
{
    const char *formats[] = {"%FT%T", "%F %T", "%FT%R", "%F %R", "%F"};

    for (size_t i = 0; i < COUNT(formats); i++) {
        struct tm parts = {.tm_isdst = -1};
        const char *rest = strptime(text, formats[i], &parts);
        if (rest && rest[0] == '.')
            rest += 1 + strspn(rest + 1, "0123456789");
        if (rest && (!*rest || strcmp(rest, "Z") == 0)) {
            *moment = *rest ? timegm(&parts) : mktime(&parts);
            return true;
        }
    }
    return false;
}

int since_parse(const char *text, struct timespec *moment, struct error *error)
{
    uint64_t ago_ms;

    if (quantity_parse(QUANTITY_TIME, text, &ago_ms, error) == 0 && ago_ms) {
        clock_gettime(CLOCK_REALTIME, moment);
        uint64_t now_ms = moment->tv_sec * 1000ULL + moment->tv_nsec / 1000000;
        uint64_t ms = ago_ms < now_ms ? now_ms - ago_ms : 0;
        *moment = (struct timespec){(time_t)(ms / 1000), (long)(ms % 1000 * 1000000)};
        return 0;
    }
    *moment = (struct timespec){0};
    if (parse_date(text, &moment->tv_sec))
        return 0;
    return fail(
        error, "--since: '%.60s' is neither a time such as 10m nor a date such as 2026-01-31T12:00",
        text);
}
