/*
 * A three-way merge of git's configuration. A step edits a private copy, and this decides key by
 * key which of its changes are harmless enough to reach the host's file. No I/O.
 */
#pragma once

#include "git/keys.h"

enum {
    MOST_NEW_ENTRIES = 2000, /* that a step may add to one file */
};

struct merge {
    const struct git_config *base; /* the copy as the step got it */
    const struct git_config *step; /* and as it left it */
    const struct git_config *host; /* the real file, now */
    const struct git_config *user; /* the user's own, which may name remotes too */
    const struct path_judge *judge;
    bool work_tree_is_sound; /* the step's core.worktree says where a submodule is checked out */
    bool is_per_work_tree;   /* the file is config.worktree */
    bool takes_any_key, overrides_host; /* on the user's word */

    const char *text;          /* the host's new file, or NULL if it stays */
    string_list new_remotes;   /* "NAME (URL)" */
    string_list kept, dropped; /* keys */
    string_list contested;     /* keys that are acceptable, and that the host changed too */
};

void git_merge(struct merge *merge);
/* Whether a key has the same values in both, in the same order. */
bool git_same_values(const struct git_config *a, const struct git_config *b,
                     const struct git_entry *key);
