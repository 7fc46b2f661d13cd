/*
 * A settings file without its values: dotenv, INI, JSON, and plain YAML and TOML. Only what is
 * known to be a name or punctuation is copied, so a mistake loses text and shows none. No I/O.
 */
#pragma once

#include "util/arena.h"
#include "util/buffer.h"

/* What a step gets in place of the value of a secret. */
struct placeholder {
    const char *name, *value;
};

typedef LIST(struct placeholder) placeholder_list;

/*
 * Fills an empty buffer. `text` is followed by a NUL. The file's name tells the formats apart.
 * Where a shorter filler can achieve it, the result is no longer than the text.
 */
void mask_text(const char *file_name, const char *text, size_t length,
               const placeholder_list *placeholders, struct buffer *out);
