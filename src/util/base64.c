#include "util/base64.h"

#include "util/arena.h"

#include <nettle/base64.h>

const char *base64_text(const void *bytes, size_t length)
{
    char *text = arena_alloc(BASE64_ENCODE_RAW_LENGTH(length) + 1);

    base64_encode_raw(text, length, bytes);
    return text;
}
