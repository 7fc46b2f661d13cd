/* A profile's bytes as lines: sections and settings, without comments. No I/O, and no key names. */
#pragma once

#include "util/error.h"

struct lexer {
    char *at, *end; /* UTF-8 with \n for every line end, in the arena */
    unsigned line;  /* of the line last read */
};

struct line {
    enum {
        LINE_SECTION,
        LINE_SETTING,
        LINE_WORDS, /* neither: `name` is the first word and `value` the rest */
    } kind;
    const char *name;
    const char *value; /* as typed, quotes and all */
};

/* Takes UTF-8, or UTF-16 with a byte order mark, and any line ends. */
void lexer_start(struct lexer *lexer, const char *bytes, size_t length);
/* Returns 1 for a line and 0 at the end. After -1, the next call goes on with the next line. */
int lexer_next(struct lexer *lexer, struct line *line, struct error *error);

/* The size of the space at `text`, also of one pasted from a web page, or 0. */
size_t lexer_blank(const char *text);
char *lexer_skip_blanks(const char *text);
/* Whether a quote here would stand at the start of a word of `value`. */
bool lexer_starts_word(const char *value, const char *at);
/*
 * If a quotation opens at `at`, its closing quote, or the string's end if there is none. Else NULL.
 * An apostrophe within a word, or one that is never closed, opens nothing.
 */
const char *lexer_quotation(const char *value, const char *at);

/* Past the quotation, the escaped byte or the byte at `at`. */
const char *lexer_skip_piece(const char *value, const char *at);
