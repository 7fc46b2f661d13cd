/* A value without its quotes, with variables expanded, and a mark of how each byte was typed. */
#pragma once

#include "util/error.h"

enum value_mark {
    MARK_BARE = 'b',    /* may separate words, and may be a wildcard */
    MARK_QUOTED = 'q',  /* may be a wildcard */
    MARK_LITERAL = 'l', /* escaped, or from a variable */
    MARK_UNSET = 'u',   /* the name of a variable that is not set */
};

/* A view, with no final NUL. */
struct value {
    const char *text;
    const char *marks; /* an enum value_mark for each byte */
    size_t length;
};

enum value_syntax {
    VALUE_FLAG,  /* the shell has done quotes and variables */
    VALUE_PLAIN, /* quotes */
    VALUE_PATHS, /* quotes and variables; an empty variable counts as unset */
    VALUE_TEXT,  /* quotes and variables; any backslash may stay */
};

int value_read(const char *typed, enum value_syntax syntax, struct value *value,
               struct error *error);

struct value value_slice(struct value value, size_t from, size_t to);
/* Without the bare spaces at its ends. */
struct value value_trim(struct value value);
/* As if what stands in quotes had been typed bare. */
struct value value_unquoted(struct value value);
/* Takes the next word, between bare commas and spaces, off the front of `rest`. */
bool value_next_word(struct value *rest, struct value *word);
/* The offset of `part` where it was typed bare, or the value's length. */
size_t value_find(struct value value, const char *part);
/* Whether the byte at `at` is one of `bytes`, and was typed, bare or in quotes. */
bool value_typed(struct value value, size_t at, const char *bytes);
/* Fails if the value holds an unset variable. */
int value_require_variables(struct value value, struct error *error);
/* The value as a string, in the arena. */
char *value_string(struct value value);

/* The length of the variable's name at the start of `text`. */
size_t variable_name_length(const char *text);
bool is_variable_name(const char *name);
