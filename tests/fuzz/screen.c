/* However a step's output is cut into reads, the way back from a question is the same. */
#include "supervisor/terminal/screen.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct screen whole = {0}, pieces = {0};
    BUFFER(one, 256);
    BUFFER(other, 256);

    screen_follow(&whole, (const char *)data, size);
    for (size_t i = 0; i < size; i++)
        screen_follow(&pieces, (const char *)data + i, 1);
    screen_leave(&whole, false, &one);
    screen_leave(&pieces, false, &other);
    if (one.full || one.length != other.length || memcmp(one.data, other.data, one.length) != 0)
        abort();
    return 0;
}
