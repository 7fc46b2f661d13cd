/*
 * Finds the files of a project that may hold credentials, at its root and in its packages, without
 * walking the whole tree at each start. The listings of a large project are cached, so that a
 * folder that has not changed costs one stat.
 */
#pragma once

#include "util/arena.h"

#include <stdbool.h>

/* Paths, which no link leads to, though each may be one itself. */
struct project_files {
    string_list settings;     /* dotenv files, .npmrc and their like (secret/secrets.h) */
    string_list repositories; /* the folders beneath the root that hold a .git */
};

/*
 * Looks in the root and two levels beneath it. It goes up to two levels further through folders
 * that hold mostly folders, as packages/@scope does, and into a package's config/, prisma/ and
 * their like. A linked work tree in .worktrees/ or .claude/worktrees/ is searched as the root is.
 * With `any_depth` it looks everywhere. It enters no dependency folder, and follows no link. A
 * failed look is noted (util/strict_stat.h).
 */
struct project_files project_files_find(const char *root, bool any_depth);
