#pragma once

#include <stddef.h>

/* With padding, on one line, in the arena. */
const char *base64_text(const void *bytes, size_t length);
