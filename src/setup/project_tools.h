/*
 * Sees which tools a project uses, for `sbx setup`. The project is not trusted, so only the names
 * of its files are looked at, and all that they can do is choose among a few shipped profiles.
 */
#pragma once

#include "util/arena.h"

struct project_tool {
    const char *profile;
    const char *sign; /* a file that shows it, relative to the workspace */
};

typedef LIST(struct project_tool) project_tools;

project_tools project_tools_find(const char *workspace);
