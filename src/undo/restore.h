/*
 * Writes the earlier versions back into the workspace. No link is followed, and each path changes
 * whole or not at all, by a rename of a temporary file.
 */
#pragma once

#include "guard/classifier/classifier.h"
#include "undo/changes.h"
#include "util/dir.h"

struct restore_request {
    struct undo_changes *changes;
    struct classifier *classifier;
    int host_lock;     /* see git_locks_begin() */
    char *const *argv; /* for the list of steps */
    bool is_bare;      /* see JOURNAL_WAS_BARE */
    bool force;
    char id[STEP_ID_LENGTH + 1]; /* filled in: the step that this undo is */
};

/* Fails with the code EBUSY, having set a change's `conflict`, if a path changes meanwhile. */
int restore_changes(struct restore_request *request, struct error *error);

/* Whether an entry may go with its folder, though no step is known to have made it. */
bool restore_may_discard(const struct dir *dir, const struct dirent *entry);
