/*
 * Tells whether a step deleted much of its workspace, at a cost that does not grow with it. In a
 * repository, git's index says what was there. Elsewhere, a count of the first few folders does.
 */
#pragma once

#include "util/arena.h"

#include <stdint.h>
#include <time.h>

struct counted_folder {
    const char *path;
    size_t entries;
};

/* A zeroed one finds nothing. */
struct deletions {
    const char *workspace, *git_folder;
    struct timespec began;
    uint64_t free_files;
    bool is_recorded; /* for undo; the caller sets it */
    LIST(struct counted_folder) folders;
};

void deletions_begin(struct deletions *self, const char *workspace);
/* What to tell the user, or NULL. */
const char *deletions_find(const struct deletions *self, uint64_t wall_ms);
