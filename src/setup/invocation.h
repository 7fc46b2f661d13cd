/* Parses a shell's command line, as the callers of sbx-sh write it. No I/O. */
#pragma once

#include "util/arena.h"

struct invocation {
    string_list options;  /* for the real shell, as they came, less any "--" */
    string_list operands; /* the string or the script, and then its arguments */
    bool has_string;      /* -c */
    bool reads_input;     /* -s */
};

/* `words` ends with NULL, and does not hold the program's name. */
int invocation_parse(char *const *words, struct invocation *invocation, struct error *error);
/* Appends the real shell's arguments. */
void invocation_to_argv(const struct invocation *invocation, string_list *argv);

/* One word for a shell: the text itself if it is plain. */
const char *invocation_quote(const char *text);
