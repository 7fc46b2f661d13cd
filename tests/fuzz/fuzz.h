/* What the fuzz targets share. */
#pragma once

#include "util/pack.h"

#include <stdbool.h>
#include <stdlib.h>

static inline void require(bool holds)
{
    if (!holds)
        abort();
}

static inline struct unpack reader_of(const struct buffer *bytes)
{
    return (struct unpack){.at = buffer_string(bytes), .left = bytes->length};
}
