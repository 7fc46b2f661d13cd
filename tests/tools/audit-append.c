/*
 * audit-append LOG STEP COUNT [EVENT MEMBERS]...: logs each event COUNT times through sbx's own
 * chain, with no budget and no rotation. A # in MEMBERS stands for the count so far.
 */
#include "audit/chain.h"
#include "util/arena.h"

#include <stdio.h>
#include <stdlib.h>

static void add_event(struct buffer *events, const char *step, char **pair, long number)
{
    buffer_format(events, "\"time\":\"2026-01-31T12:00:00.000Z\",\"step\":\"%s\",\"event\":\"%s\",",
                  step, pair[0]);
    for (const char *at = pair[1]; *at; at++) {
        if (*at == '#')
            buffer_format(events, "%ld", number);
        else
            buffer_add(events, at, 1);
    }
    buffer_add_string(events, "}\n");
}

int main(int argc, char **argv)
{
    BUFFER(events, CHAIN_ROTATE_BYTES);
    long count = argc > 3 ? strtol(argv[3], NULL, 10) : 0;

    for (long number = 1; number <= count; number++) {
        for (int i = 4; i + 1 < argc; i += 2)
            add_event(&events, argv[2], argv + i, number);
        if (events.length < 1 << 20 && number < count)
            continue;
        if (events.full || chain_append(argv[1], &events) < 0) {
            perror(argv[1]);
            return 1;
        }
        buffer_free(&events);
    }
    return count > 0 ? 0 : 2;
}
