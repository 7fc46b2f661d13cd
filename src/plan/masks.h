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

/*
 * Chooses among the project's settings files (plan/project_folders.h), and those that were masked
 * before: a step can change what git tracks and what a folder looks like, and must not lift the
 * next step's mask that way.
 */
masked_file_list default_masks_choose(const struct policy *policy, const struct spec *spec,
                                      const char *workspace, const string_list *settings);

/* What a step is to read of a masked file as it is now, whether or not it still holds a secret. */
const char *default_mask_view(const struct spec *spec, const struct masked_file *file);

/* Returns whether this version of the file was not told of before, and remembers that it was. */
bool default_mask_is_news(const char *workspace, const struct masked_file *file);
