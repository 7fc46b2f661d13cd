/* In any text the secrets that are found lie in order, and a quoted password never shows. */
#include "secret/secrets.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

struct bounds {
    const char *start, *end;
};

static void check_order(void *context, const struct found_secret *secret)
{
    struct bounds *left = context;

    if (secret->start < left->start || secret->end <= secret->start || secret->end > left->end)
        abort();
    left->start = secret->end;
}

static void check_password(enum secret_syntax syntax, const char *password)
{
    BUFFER(text, SIZE_MAX / 2);
    BUFFER(view, SIZE_MAX / 2);

    buffer_add_string(&text, "PASSWORD=\"+");
    for (; *password; password++) {
        if (*password == '"' || *password == '\\')
            buffer_add_string(&text, "\\");
        buffer_add(&text, password, 1);
    }
    buffer_add_string(&text, "\"\n");
    secrets_replace(text.data, syntax, "x", &view);
    if (strcmp(view.data, "PASSWORD=\"x\"\n") != 0)
        abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *text = strndup((const char *)data, size);
    BUFFER(argument, SIZE_MAX / 2);

    for (enum secret_syntax syntax = SYNTAX_SHELL; text && syntax <= SYNTAX_DOTENV; syntax++) {
        secrets_find(text, syntax, check_order, &(struct bounds){text, text + strlen(text)});
        check_password(syntax, text);
    }
    if (text)
        secrets_replace_in_argument(text, text, "x", &argument);
    free(text);
    return 0;
}
