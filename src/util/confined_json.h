/*
 * Loads JSON that a step could have written. The parser runs in a confined child (util/confined.h),
 * which sends the values back in a binary form. A child that has been taken over can thus only
 * choose the values, as the text's author could anyway.
 */
#pragma once

#include <jansson.h>

/* As json_loadb() with JSON_REJECT_DUPLICATES. Of `problem`, it fills `line` and `text`. */
json_t *confined_json_load(const char *text, size_t length, json_error_t *problem);
