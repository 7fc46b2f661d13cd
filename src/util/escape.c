#include "util/escape.h"

#include <stdint.h>
#include <string.h>

/* The length of the character at the start of the bytes, or 0 if they are not UTF-8. */
static size_t decode(const unsigned char *bytes, size_t left, uint32_t *code)
{
    static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};

    *code = bytes[0];
    if (*code < 0x80)
        return 1;
    size_t length = *code >= 0xf0 ? 4 : *code >= 0xe0 ? 3 : 2;
    if (*code < 0xc0 || *code > 0xf4 || length > left)
        return 0;
    *code &= 0x7fU >> length;
    for (size_t i = 1; i < length; i++) {
        if ((bytes[i] & 0xc0) != 0x80)
            return 0;
        *code = *code << 6 | (bytes[i] & 0x3f);
    }
    if (*code < smallest[length] || *code > 0x10ffff || (*code >= 0xd800 && *code <= 0xdfff))
        return 0;
    return length;
}

static bool misleads(uint32_t code)
{
    return code < 0x20 || (code >= 0x7f && code <= 0x9f) || code == 0x61c ||
           (code >= 0x200b && code <= 0x200f) || (code >= 0x2028 && code <= 0x202e) ||
           (code >= 0x2060 && code <= 0x2069) || code == 0xfeff ||
           (code >= 0xe0000 && code <= 0xe007f);
}

static void escape(struct buffer *out, const char *text, size_t length, bool controls)
{
    const unsigned char *bytes = (const unsigned char *)text;

    for (size_t at = 0; at < length;) {
        uint32_t code;
        size_t size = decode(bytes + at, length - at, &code);
        if (size == 0 || (controls && misleads(code))) {
            buffer_format(out, "\\x%02x", bytes[at++]);
        } else {
            buffer_add(out, bytes + at, size);
            at += size;
        }
    }
}

void escape_into(struct buffer *out, const char *text, size_t length)
{
    escape(out, text, length, true);
}

json_t *escape_json(const char *text)
{
    if (!text)
        return json_null();
    BUFFER(out, 4 * strlen(text));
    escape(&out, text, strlen(text), false);
    return json_string(buffer_string(&out));
}
