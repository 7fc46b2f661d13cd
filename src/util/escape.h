/*
 * Escapes untrusted text, so that it cannot send control sequences to a terminal or forge a line.
 * All text from a step passes through here before it reaches a terminal, a prompt or JSON.
 */
#pragma once

#include "util/arena.h"
#include "util/buffer.h"

#include <jansson.h>

/*
 * Appends text with \xNN in place of each byte of a control character, of a character that is
 * invisible or reorders text, and of invalid UTF-8. The result is one line of valid UTF-8.
 */
void escape_into(struct buffer *out, const char *text, size_t length);
/* The same for a string, in the arena. */
const char *escape_text(const char *text);

/* A JSON string, with \xNN for invalid UTF-8 only, since JSON quotes the rest. NULL gives null. */
json_t *escape_json(const char *text);
json_t *escape_json_list(const string_list *texts);

/* NULL unless the member is a string. */
static inline const char *member_text(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}
