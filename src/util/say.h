/*
 * sbx's messages to the user: escaped lines on stderr that begin with "sbx: ". A step shares that
 * stream and can fill it, so lines are queued and only say_flush() blocks. Otherwise a step could
 * stall its supervisor, and with it its own time limit.
 */
#pragma once

#include "util/error.h"

enum verbosity {
    SAY_QUIET = -1,
    SAY_NORMAL,
    SAY_VERBOSE,
};

void say_set_verbosity(enum verbosity level);
/* While stderr is a raw terminal, a line needs a carriage return too. */
void say_set_raw(bool raw);

/* While a question is on the terminal, lines are queued. */
void say_pause(bool pauses);
/* So they are while a step's program draws on the screen. say_flush() ends this. */
void say_defer(bool defers);

/* Offers each line to a function first, at every level. It returns whether it took the line. */
void say_divert(bool (*take)(enum verbosity level, const char *line));

/* Always: why sbx failed, or stopped the step. */
PRINTF_LIKE(1) void say_error(const char *format, ...);
/* Unless --quiet: denials and notices. */
PRINTF_LIKE(1) void say(const char *format, ...);
/* With --verbose. */
PRINTF_LIKE(1) void say_detail(const char *format, ...);

/* A line that another process of sbx passed on. */
void say_at(enum verbosity level, const char *line);
bool say_is_quiet(void);

/* Writes what stderr had no room for. Call it before exit. */
void say_flush(void);
