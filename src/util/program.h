/* Questions about a program's file, asked without running it. */
#pragma once

#include <stdbool.h>

/* Whether it is a plain file that the caller may execute. */
bool program_is_runnable(const char *path);
/* The program on a script's #! line, or "". */
const char *program_interpreter(const char *path);
