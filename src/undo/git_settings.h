/*
 * A step writes to a copy of git's settings, which sbx merges into the host's file when the step
 * ends; in a box, another process does. So the files are read before that and compared after it.
 */
#pragma once

#include "undo/state.h"
#include "util/arena.h"

struct settings_file {
    const char *path, *text;
    struct path_state state;
};

typedef LIST(struct settings_file) settings_file_list;

/* Those of the workspace's repository and its submodules. */
settings_file_list undo_settings_read(const char *workspace);
/* Records each that has changed as the step's doing. */
void undo_settings_record(const settings_file_list *files);
