/* One line on stderr that is rewritten in place, if that is a terminal and sbx is not quiet. */
#pragma once

#include "util/error.h"

/* It draws at most ten times a second, so it can be called for every entry. */
PRINTF_LIKE(1) void progress_show(const char *format, ...);
void progress_clear(void);
