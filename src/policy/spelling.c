#include "policy/spelling.h"

#include "util/arena.h"

#include <string.h>
#include <sys/param.h>

enum {
    LONGEST_NAME = 48,
};

static int fold(char letter)
{
    if (letter >= 'A' && letter <= 'Z')
        return letter - 'A' + 'a';
    return letter == '_' ? '-' : letter;
}

static size_t shared_start(const char *a, const char *b)
{
    size_t length = 0;

    while (a[length] && fold(a[length]) == fold(b[length]))
        length++;
    return length;
}

bool spelling_same(const char *typed, const char *name)
{
    size_t length = shared_start(typed, name);

    return !typed[length] && !name[length];
}

/* Insertions, deletions, replacements and swaps of neighbours. */
static size_t edits(const char *a, size_t a_length, const char *b, size_t b_length)
{
    size_t cost[LONGEST_NAME + 1][LONGEST_NAME + 1] = {{0}};

    for (size_t i = 0; i <= a_length; i++) {
        for (size_t j = 0; j <= b_length; j++) {
            if (!i || !j) {
                cost[i][j] = i + j;
                continue;
            }
            size_t best = MIN(cost[i - 1][j], cost[i][j - 1]) + 1;
            best = MIN(best, cost[i - 1][j - 1] + (fold(a[i - 1]) != fold(b[j - 1])));
            if (i > 1 && j > 1 && fold(a[i - 1]) == fold(b[j - 2]) &&
                fold(a[i - 2]) == fold(b[j - 1]))
                best = MIN(best, cost[i - 2][j - 2] + 1);
            cost[i][j] = best;
        }
    }
    return cost[a_length][b_length];
}

void spelling_offer(struct spelling *spelling, const char *name)
{
    size_t typed_length = strlen(spelling->typed), length = strlen(name);

    if (typed_length > LONGEST_NAME || length > LONGEST_NAME)
        return;
    size_t distance = edits(spelling->typed, typed_length, name, length);
    size_t shared = shared_start(spelling->typed, name);
    /* "net" for "network" and "timeout" for "time" are far in edits and plain in meaning. */
    bool extends = shared >= 3 && shared == MIN(typed_length, length);
    if (!extends && distance > (MAX(typed_length, length) + 1) / 3)
        return;
    if (!spelling->nearest || distance < spelling->distance) {
        spelling->nearest = name;
        spelling->distance = distance;
    }
}

const char *spelling_hint(const struct spelling *spelling, const char *prefix)
{
    if (!spelling->nearest)
        return "";
    return arena_format(" (did you mean %s%s?)", prefix, spelling->nearest);
}
