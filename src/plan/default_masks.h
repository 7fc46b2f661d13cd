/*
 * Default masks. With no rule asking for it, a step reads a project's dotenv files, .npmrc and
 * their like with the secret values replaced, and all else as it is. A file with no secret is left
 * alone, and so is a dotenv file that git tracks, since its edits must reach commits.
 */
#pragma once

#include "plan/spec.h"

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
