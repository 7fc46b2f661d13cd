#include "util/escape.h"

#include <string.h>
#include <utf8proc.h>

static bool misleads(int32_t code)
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
        int32_t code = bytes[at];
        ssize_t size = code < 0x80 ? 1 : utf8proc_iterate(bytes + at, length - at, &code);
        if (size <= 0 || (controls && misleads(code))) {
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

const char *escape_text(const char *text)
{
    BUFFER(out, 4 * strlen(text));

    escape(&out, text, strlen(text), true);
    return buffer_keep(&out);
}

json_t *escape_json(const char *text)
{
    if (!text)
        return json_null();
    BUFFER(out, 4 * strlen(text));
    escape(&out, text, strlen(text), false);
    return json_string(buffer_string(&out));
}

json_t *escape_json_list(const string_list *texts)
{
    json_t *array = json_array();

    list_each (text, texts)
        json_array_append_new(array, escape_json(*text));
    return array;
}
