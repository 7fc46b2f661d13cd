/*
 * Sums up the changes in a staged git folder as commits and refs, from its reflog, so that a diff
 * need not list each of git's own files.
 */
#pragma once

#include "box/apply/changes.h"

struct commit {
    const char *id, *subject;
};

struct history {
    const struct entry *folder;
    LIST(struct commit) commits; /* oldest first */
    string_list refs, deleted_refs;
    size_t files, deleted_files;
    bool has_new_index;
};

typedef LIST(struct history) history_list;

/* Whether it is chosen, and has a line of its own. Git's files and most folders have none. */
bool change_is_listed(const struct changes *changes, const struct change *change);
/* Of the chosen changes. The reflog is the step's word, like any other file. */
history_list history_find(const struct changes *changes);
