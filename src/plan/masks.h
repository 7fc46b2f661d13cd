/* `mask`: a file is hidden, and its stand-in can be read and holds all of it but the values. */
#pragma once

#include "plan/spec.h"
#include "util/buffer.h"

enum {
    MASK_MOST_BYTES = 1 << 20,
};

/* Reads a file as the step would see it unmasked, from its stage if it has one. -1 and errno. */
int mask_read(const struct spec *spec, const char *path, struct buffer *text);

/* Whether a staged box has deleted the host's file, or put a link or a folder in its place. */
bool mask_is_needless(const struct spec *spec, const char *path);

/* The stand-in's text for a resolved host path. NULL for what can only be hidden. */
const char *mask_view(const struct spec *spec, const char *path);
