#include "image/progress.h"

#include "util/date.h"
#include "util/escape.h"
#include "util/say.h"

#include <stdarg.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

static int64_t last_time;
static bool is_shown;

void progress_show(const char *format, ...)
{
    const int64_t now = time_now();
    struct winsize window;
    char text[200];
    va_list arguments;

    if (now >= last_time && now - last_time < SECOND_NS / 10)
        return;
    last_time = now;
    if (say_is_quiet() || ioctl(STDERR_FILENO, TIOCGWINSZ, &window) < 0)
        return;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    ARENA_SCOPE;
    /* A line that wraps cannot be rewritten. */
    dprintf(STDERR_FILENO, "\rsbx: %.*s\033[K", window.ws_col > 6 ? window.ws_col - 6 : 74,
            escape_text(text));
    is_shown = true;
}

void progress_clear(void)
{
    if (is_shown)
        dprintf(STDERR_FILENO, "\r\033[K");
    is_shown = false;
    last_time = 0;
}
