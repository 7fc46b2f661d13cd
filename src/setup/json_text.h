/*
 * Changes a JSON text in place, so that its layout and its comments stay, and so that taking an
 * addition out again gives back the same bytes. No I/O. A step may have written the text, so call
 * these in a confined child.
 */
#pragma once

#include "util/buffer.h"

#include <jansson.h>

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

/* A text of the same length and lines, with white space for comments and a byte order mark. */
const char *json_text_bare(const char *text);

/*
 * Appends a text that means `wanted`, and differs from `text` only where it must. It also keeps the
 * objects and lists that were there, empty, before something was added to them. Appends nothing if
 * `wanted` is empty and none of the text is worth keeping. `text` is NULL for a new file. Returns
 * false if it is no JSON.
 */
bool json_text_change(const char *text, json_t *wanted, struct buffer *out);
