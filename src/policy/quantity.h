/* Times, sizes, counts and rates, as limits are written. */
#pragma once

#include "util/error.h"

#include <stdint.h>

enum quantity {
    QUANTITY_TIME, /* milliseconds */
    QUANTITY_SIZE, /* bytes */
    QUANTITY_COUNT,
    QUANTITY_RATE,  /* in an hour */
    QUANTITY_CORES, /* thousandths */
};

/* "none" gives 0, and nothing else does. */
int quantity_parse(enum quantity kind, const char *text, uint64_t *value, struct error *error);
/* A spelling that quantity_parse() reads back the same. */
const char *quantity_format(enum quantity kind, uint64_t value);
/* "50%" of this machine's memory, in whole mebibytes. */
int quantity_parse_share(const char *text, uint64_t *value, struct error *error);
