/* Any bytes are masked in every format, and as a quoted value they never show. */
#include "secret/masked_file.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void check(const char *name, const char *before, const char *after, const uint8_t *data,
                  size_t size)
{
    BUFFER(text, SIZE_MAX / 2);
    BUFFER(view, SIZE_MAX / 2);

    buffer_add(&text, data, size);
    mask_text(name, buffer_string(&text), text.length, &(placeholder_list){0}, &view);
    buffer_free(&text);
    buffer_free(&view);

    buffer_add_string(&text, before);
    for (size_t i = 0; i < size; i++) {
        if (data[i] == '"' || data[i] == '\\')
            buffer_add_string(&text, "\\");
        buffer_add(&text, data + i, 1);
    }
    buffer_add_string(&text, after);
    mask_text(name, text.data, text.length, &(placeholder_list){0}, &view);
    if (strspn(view.data, "{}\"K:=# \r\nmaskedx") != view.length)
        abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    check(".env", "K=\"", "\"\n", data, size);
    check("a.ini", "K = \"", "\"\n", data, size);
    check("a.json", "{\"K\": \"", "\"}", data, size);
    check("a.toml", "K = \"\"\"", "\"\"\"", data, size);
    check("a.yaml", "K: \"", "\"", data, size);
    return 0;
}
