/*
 * Finds the linked work trees (`git worktree`) of a wired project, and decides which of them a
 * command may have as its workspace.
 *
 * Git records a tree at two ends: the tree's .git file names a folder in the repository's
 * worktrees/, and a file there names the tree. A step can write the repository's end. So a tree is
 * made a workspace only if no step could have written its own end.
 */
#pragma once

#include "util/arena.h"

/* The linked work trees of a workspace's repository that lie inside the workspace. */
string_list work_trees_within(const char *workspace);

/* The git folder that all work trees of a repository share, if `tree` is one of them; or NULL. */
const char *work_tree_common_folder(const char *tree);
/* The main work tree, if `tree` is a linked one; or NULL. */
const char *work_tree_main(const char *tree);

/* The main work tree that the .git file of `tree` names, whatever the other end says; or NULL. */
const char *work_tree_named_main(const char *tree);

/* Whether a folder is a linked work tree of a project's repository. */
bool work_tree_is_linked(const char *tree, const char *project);

/*
 * The workspace for a command of `agent` that starts in a resolved folder: the linked work tree of
 * `project` that holds the folder, if no step can have made that up. Otherwise `project`.
 */
const char *work_tree_for(const char *project, const char *agent, const char *folder);
