#include "util/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#define FORMAT_AT(error, offset, format)                                                        \
    do {                                                                                        \
        va_list arguments;                                                                      \
        va_start(arguments, format);                                                            \
        vsnprintf((error)->text + (offset), sizeof(error)->text - (offset), format, arguments); \
        va_end(arguments);                                                                      \
    } while (0)

void error_set(struct error *error, const char *format, ...)
{
    error->code = 0;
    FORMAT_AT(error, 0, format);
}

void error_set_errno(struct error *error, const char *format, ...)
{
    error->code = errno;
    FORMAT_AT(error, 0, format);
    error_append(error, ": %s", strerror(error->code));
    errno = error->code;
}

void error_prefix(struct error *error, const char *format, ...)
{
    struct error inner = *error;

    FORMAT_AT(error, 0, format);
    error_append(error, "%s", inner.text);
}

void error_append(struct error *error, const char *format, ...)
{
    size_t used = strlen(error->text);

    FORMAT_AT(error, used, format);
}
