/*
 * Finds the paths, programs and local ports that a command's error messages name. It does no I/O.
 * A clue is a place in the text, so a parser that the text has subverted can name nothing else.
 */
#pragma once

#include "util/buffer.h"

#include <stdint.h>

enum clue_kind {
    CLUE_PATH,    /* on a line that is no known error message */
    CLUE_READ,    /* a path, or if it has no slash, perhaps a program */
    CLUE_WRITE,   /* a path */
    CLUE_REMOVE,  /* a path */
    CLUE_MODULE,  /* a package that Node.js did not find, from the paths that follow */
    CLUE_PORT,    /* of localhost, on a line that is no known error message */
    CLUE_REFUSED, /* a port of localhost at which nothing listened */
    CLUE_KINDS,
};

struct clue {
    uint32_t kind, start, length;
};

enum {
    MOST_CLUES = 512,
};

/* Whether the text has a known error message. This only compares bytes, and is safe anywhere. */
bool clues_have_error(const char *text, size_t length);
/* Likewise, whether it looks like code or a stack trace that opens a file for writing. */
bool clues_tell_of_writing(const char *text, size_t length);
/* Appends the last MOST_CLUES to `clues`, in the text's order. */
void clues_find(const char *text, size_t length, struct buffer *clues);
