/* A function fails by filling a struct error and returning -1. Its text is shown to the user. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* sbx's own exit codes. EXIT_NO is a verb's negative answer, such as a conflict. */
enum {
    EXIT_NO = 1,
    EXIT_DENIED = 123,
    EXIT_STOPPED = 124,
    EXIT_ERROR = 125,
    EXIT_NOT_EXECUTABLE = 126,
    EXIT_NOT_FOUND = 127,
};

#define PRINTF_LIKE(n) __attribute__((format(printf, n, (n) + 1), nonnull(n)))

/* The compiler moves error paths away from the hot code, so that a start touches fewer pages. */
#define RARE __attribute__((cold))

/* It holds no pointer, so it can be sent to another process. */
struct error {
    int code; /* an errno value, or 0 */
    char text[2044];
};

RARE PRINTF_LIKE(2) void error_set(struct error *error, const char *format, ...);
/* Appends ": " and the meaning of errno, which it keeps. */
RARE PRINTF_LIKE(2) void error_set_errno(struct error *error, const char *format, ...);
/* Puts context in front of an error that is already filled. */
RARE PRINTF_LIKE(2) void error_prefix(struct error *error, const char *format, ...);
RARE PRINTF_LIKE(2) void error_append(struct error *error, const char *format, ...);

static inline int failed(void)
{
    return -1;
}

/* Macros, so that the compiler and the analyser see the -1. */
#define fail(...) (error_set(__VA_ARGS__), failed())
#define fail_errno(...) (error_set_errno(__VA_ARGS__), failed())
#define fail_as(error, problem, ...) \
    (error_set(error, __VA_ARGS__), (error)->code = (problem), failed())
#define fail_within(...) (error_prefix(__VA_ARGS__), failed())
