/* Marks the prompt of a shell that a step runs for a person, as in "(sbx) " or "(sbx:web) ". */
#pragma once

#include "util/arena.h"

/* If `argv` is a shell with no script: adds its variables. Returns the words to run. */
char *const *prompt_mark(char *const *argv, const char *box, string_list *variables);
