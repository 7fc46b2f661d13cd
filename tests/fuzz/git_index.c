/* No index makes the parser read outside it, or hand out an entry that does. */
#include "git/index.h"

#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void touch(void *context, const struct index_entry *entry)
{
    *(size_t *)context += strlen(entry->path) + entry->object[19];
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    size_t sum = 0;

    index_parse_unconfined(data, size, 20, touch, &sum);
    index_parse_unconfined(data, size, 32, touch, &sum);
    return 0;
}
