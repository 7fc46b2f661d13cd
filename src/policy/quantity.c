#include "policy/quantity.h"

#include "policy/lexer.h"
#include "util/arena.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

/* Largest first. The first name is the one that is printed. */
struct unit {
    uint64_t size;
    const char *names[6];
};

static const struct unit time_units[] = {
    {86400000, {"d", "day", "days"}},
    {3600000, {"h", "hr", "hrs", "hour", "hours"}},
    {60000, {"m", "min", "mins", "minute", "minutes"}},
    {1000, {"s", "", "sec", "secs", "second", "seconds"}},
    {1, {"ms", "msec", "millisecond", "milliseconds"}},
};

static const struct unit size_units[] = {
    {1ULL << 40, {"T", "TB", "Ti", "TiB"}}, {1 << 30, {"G", "GB", "Gi", "GiB"}},
    {1 << 20, {"M", "MB", "Mi", "MiB"}},    {1 << 10, {"K", "KB", "Ki", "KiB"}},
    {1, {"", "B", "byte", "bytes"}},
};

static const struct unit count_units[] = {{1, {""}}};

static const struct unit core_units[] = {{1000, {"", "core", "cores"}}, {1, {"m"}}};

static const struct unit rate_units[] = {
    {3600, {"/s", "/sec", "/second"}},
    {60, {"/m", "/min", "/minute"}},
    {1, {"/h", "/hr", "/hour"}},
};

/* The largest values leave room for nanoseconds, a double's precision and an int. */
static const struct scale {
    const char *expected;
    const struct unit *units;
    size_t unit_count;
    uint64_t largest;
} scales[] = {
    [QUANTITY_TIME] = {"a time: write it like 90, 500ms, 90s, 1.5m or 1h30m", time_units,
                       COUNT(time_units), 36500 * 86400000ULL},
    [QUANTITY_SIZE] = {"a size: write it like 4096, 512M or 1.5G", size_units, COUNT(size_units),
                       1ULL << 52},
    [QUANTITY_COUNT] = {"a whole number: write it like 256", count_units, COUNT(count_units),
                        INT32_MAX},
    [QUANTITY_CORES] = {"a number of cores: write it like 2 or 1.5", core_units, COUNT(core_units),
                        8192000},
    [QUANTITY_RATE] = {"a rate: write it like 100/s, 30/m or 500/h", rate_units, COUNT(rate_units),
                       1000000 * 3600ULL},
};

static bool read_number(const char **text, bool fractions, double *number)
{
    double divisor = 1;
    bool point = false, digits = false;

    for (*number = 0;; ++*text) {
        if (**text == '.' && fractions && !point) {
            point = true;
        } else if (!isdigit((unsigned char)**text)) {
            break;
        } else if (divisor < 1e15) {
            digits = true;
            *number = *number * 10 + (**text - '0');
            divisor *= point ? 10 : 1;
        }
    }
    *number /= divisor;
    return digits;
}

/* Returns the unit's size, or 0. */
static uint64_t read_unit(const char **text, const struct scale *scale, bool required)
{
    const char *name = *text;

    *text += **text == '/';
    while (isalpha((unsigned char)**text))
        ++*text;
    size_t length = *text - name;
    if (!length && (required || **text))
        return 0;
    array_each (unit, scale->units, scale->unit_count)
        for (size_t i = 0; i < COUNT(unit->names) && unit->names[i]; i++)
            if (strlen(unit->names[i]) == length && strncasecmp(name, unit->names[i], length) == 0)
                return unit->size;
    return 0;
}

/* A time may have several terms, each with a unit and each smaller than the last. */
static bool read_terms(enum quantity kind, const char *text, double *total)
{
    uint64_t previous = 0;

    text = lexer_skip_blanks(text);
    do {
        double number;
        if (!read_number(&text, kind != QUANTITY_COUNT, &number))
            return false;
        text = lexer_skip_blanks(text);
        uint64_t size = read_unit(&text, &scales[kind], previous);
        if (!size || (previous && size >= previous))
            return false;
        *total += number * (double)size;
        previous = size;
        text = lexer_skip_blanks(text);
    } while (*text && kind == QUANTITY_TIME);
    return !*text;
}

int quantity_parse(enum quantity kind, const char *text, uint64_t *value, struct error *error)
{
    const struct scale *scale = &scales[kind];
    double total = 0;

    *value = 0;
    if (strcasecmp(text, "none") == 0)
        return 0;
    if (!read_terms(kind, text, &total))
        return fail(error, "'%.60s' is not %s, or none for no limit", text, scale->expected);
    if (total > (double)scale->largest)
        return fail(error, "'%.60s' is too large: the most is %s, or none for no limit", text,
                    quantity_format(kind, scale->largest));
    /* To some 0 means nothing at all, and to others no limit. */
    if (total < 1)
        return fail(error, "'%.60s' is too small: the least is %s, or none for no limit", text,
                    quantity_format(kind, 1));
    *value = (uint64_t)total;
    *value += total - (double)*value >= 0.5;
    return 0;
}

const char *quantity_format(enum quantity kind, uint64_t value)
{
    const struct unit *unit = scales[kind].units;

    if (!value)
        return "none";
    if (kind == QUANTITY_CORES)
        return arena_format("%.7g", (double)value / 1000);
    while (value % unit->size)
        unit++;
    return arena_format("%" PRIu64 "%s", value / unit->size, unit->names[0]);
}

int quantity_parse_share(const char *text, uint64_t *value, struct error *error)
{
    const char *at = text;
    double percent;
    bool is_number = read_number(&at, true, &percent);

    at = lexer_skip_blanks(at);
    if (!is_number || strcmp(at, "%") != 0 || percent < 1 || percent > 100)
        return fail(error, "'%.60s' is not a share: write it like 50%%, from 1%% to 100%%", text);
    const double memory = (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE);
    *value = ((uint64_t)(memory * percent / 100) + (1 << 20) - 1) >> 20 << 20;
    return 0;
}
