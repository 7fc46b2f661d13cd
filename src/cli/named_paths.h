/* The paths that follow -- in `sbx box` and `sbx undo`. */
#pragma once

#include "cli/options.h"

/* Makes them absolute and clean. The list is empty if there is no --. */
int named_paths(const struct options *options, const char *workspace, string_list *paths,
                struct error *error);
