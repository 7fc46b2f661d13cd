/* A command's output, as `explain = errors` reads it. */
#include "broker/observe/clues.h"

#include "util/arena.h"

#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    BUFFER(found, SIZE_MAX / 2);

    clues_have_error((const char *)data, size);
    clues_find((const char *)data, size, &found);
    const struct clue *clues = (const void *)buffer_string(&found);
    if (found.length > MOST_CLUES * sizeof *clues)
        abort();
    array_each (clue, clues, found.length / sizeof *clues)
        if (!clue->length || clue->start > size || clue->length > size - clue->start)
            abort();
    return 0;
}
