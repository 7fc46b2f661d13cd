/* The names of the files in which projects keep credentials beside ordinary settings. No I/O. */
#pragma once

#include "secret/secrets.h"

struct secret_file {
    const char *pattern;
    enum secret_syntax syntax;
};

/* The kind of file that a name stands for. NULL for any other, and for an example (.env.sample). */
const struct secret_file *secret_file_named(const char *name);
/* A text that changes whenever the answers of secret_file_named() do, for a cache of them. */
const char *secret_file_patterns(void);
