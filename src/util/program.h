/* What a file on the host would do if it were run. */
#pragma once

#include <stdbool.h>

/* Whether it is a plain file that the caller may execute. */
bool program_is_runnable(const char *path);
/* What the kernel would start to run a script, or "". */
const char *program_interpreter(const char *path);
