/* Keeping the content that a file has now, in a step's folder. */
#pragma once

#include "undo/journal.h"

struct keep_request {
    const char *path;
    const struct path_state *first; /* as the step first saw the file */
    bool stays;                     /* the inode will still be in use, so a link would not do */
    bool is_build_output;
    uint64_t room; /* for a copy */
};

/* Returns RECORD_LINKED or RECORD_COPIED and the size on disk; or RECORD_LOST and errno. */
enum record_flag version_keep(int folder, const struct keep_request *request, uint64_t *bytes);
