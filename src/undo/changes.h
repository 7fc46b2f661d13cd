/*
 * Works out, from the journals, what undoing the chosen steps takes: for each path, which version
 * must be there now, which goes back, and whether someone else has changed the path since.
 */
#pragma once

#include "undo/history.h"

/* Where the content of an earlier version is. */
struct version_source {
    const char *path;        /* in the store, or in the workspace if the step only moved it */
    struct path_state state; /* that the version had when it was last seen */
    bool is_in_workspace;
};

struct undo_change {
    const char *path;
    struct path_state earlier, expected, now;
    const char *link_text;        /* of the earlier link */
    struct version_source source; /* of the earlier file */
    const char *conflict;         /* why it must not be written, or NULL */
    const char *omission;         /* why it is left as it is, or NULL */
    bool is_needed;               /* what is there now differs from the earlier version */
    bool is_rewritten;            /* see RECORD_REWRITTEN */
    bool is_object;               /* one of git's, which are named by their content */
    size_t first_entry, end_entry;
};

struct undo_changes {
    const struct undo_history *history;
    LIST(struct undo_change) list; /* by path, parents first */
    bool has_gaps;                 /* some write of the steps has no record */
};

/*
 * Compared with the workspace and with later steps. `paths` narrows them, unless it is empty. If it
 * is NULL, the chosen journals alone give just `path`, `earlier`, `expected` and `omission`.
 */
int undo_changes_find(struct undo_history *history, const string_list *paths,
                      struct undo_changes *changes, struct error *error);

struct undo_change *undo_change_at(const struct undo_changes *changes, const char *path);
/* Whether undo will write it. */
bool undo_change_is_due(const struct undo_change *change);
/* From the workspace, if it lies there. */
const char *undo_change_name(const struct undo_changes *changes, const struct undo_change *change);
/* Opens an earlier version, and makes sure that it is intact. Returns -1 and errno. */
int version_source_open(const struct version_source *source);
/* Whether the file at a path has the bytes of that version. */
bool version_source_is_at(const struct version_source *source, const char *path);
