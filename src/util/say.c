#include "util/say.h"

#include "util/escape.h"
#include "util/remedy.h"

#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum {
    FLUSH_PATIENCE_MS = 2000,
};

static enum verbosity verbosity;
static bool is_paused, is_deferred;
static const char *line_end = "\n";
static bool (*diversion)(enum verbosity level, const char *line);
static struct buffer waiting = {.limit = 4 << 20};

void say_set_verbosity(enum verbosity level)
{
    verbosity = level;
}

void say_set_raw(bool raw)
{
    line_end = raw ? "\r\n" : "\n";
}

void say_divert(bool (*take)(enum verbosity level, const char *line))
{
    diversion = take;
    /* After a fork, the parent prints the queued lines. */
    buffer_free(&waiting);
    is_deferred = false;
}

static void drain(int patience_ms)
{
    struct pollfd stream = {.fd = STDERR_FILENO, .events = POLLOUT};

    while (!is_paused && !is_deferred && waiting.length && poll(&stream, 1, patience_ms) > 0) {
        /* A pipe that polls writable takes PIPE_BUF bytes without blocking. */
        size_t length = waiting.length < PIPE_BUF ? waiting.length : PIPE_BUF;
        ssize_t written = write(STDERR_FILENO, waiting.data, length);
        if (written < 0 && (errno == EAGAIN || errno == EINTR))
            continue;
        buffer_consume(&waiting, written > 0 ? (size_t)written : waiting.length);
    }
}

__attribute__((format(printf, 2, 0))) static void emit(enum verbosity level, const char *format,
                                                       va_list arguments)
{
    char line[8192];
    int saved = errno;

    if (verbosity < level && !diversion)
        return;
    vsnprintf(line, sizeof line, format, arguments);
    if (!(diversion && diversion(level, line)) && verbosity >= level) {
        buffer_add_string(&waiting, "sbx: ");
        escape_into(&waiting, line, strlen(line));
        buffer_add_string(&waiting, remedy_postscript(line));
        buffer_add_string(&waiting, line_end);
        drain(0);
    }
    errno = saved;
}

#define SAY_AT(level, format)           \
    do {                                \
        va_list arguments;              \
        va_start(arguments, format);    \
        emit(level, format, arguments); \
        va_end(arguments);              \
    } while (0)

void say_error(const char *format, ...)
{
    SAY_AT(SAY_QUIET, format);
}

void say(const char *format, ...)
{
    SAY_AT(SAY_NORMAL, format);
}

void say_detail(const char *format, ...)
{
    SAY_AT(SAY_VERBOSE, format);
}

void say_at(enum verbosity level, const char *line)
{
    if (verbosity >= level)
        say_error("%s", line);
}

bool say_is_quiet(void)
{
    return verbosity == SAY_QUIET;
}

void say_pause(bool pauses)
{
    is_paused = pauses;
    drain(0);
}

void say_defer(bool defers)
{
    is_deferred = defers;
    drain(0);
}

void say_flush(void)
{
    is_deferred = false;
    drain(FLUSH_PATIENCE_MS);
}
