/*
 * A settings file cut into statements that can each be copied alone. Values stay as they were
 * written, so the tool reads a copy just as it reads the original. Comments are left out. No I/O.
 */
#pragma once

#include "policy/registry/formats.h"

struct statement {
    const char *key;  /* in TOML, with the names of its tables before it */
    const char *text; /* the key and its value, on one line or more, with no final newline */
};

typedef LIST(struct statement) statement_list;

/* SYNTAX_FLAT, SYNTAX_TOML or SYNTAX_YAML. */
statement_list statements_of(enum tool_syntax syntax, const char *text);
