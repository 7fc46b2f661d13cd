/*
 * Finds the git folders of a work tree, through .git files, linked work trees and submodules,
 * without running git. A step may have written any of those, so a claim counts only if the other
 * side agrees. Every path here is resolved.
 */
#pragma once

#include "git/config.h"

/* The root of the work tree that holds a folder, or NULL. */
const char *repository_enclosing(const char *folder);

/* Where a path leads for every process alike; NULL if nowhere, or by way of /proc. */
const char *repository_follow(const char *path);
/* The git folder that a work tree's .git is or names, believed or not; or NULL. */
const char *repository_folder(const char *work_tree);
/* A linked work tree's git folder lies in the common one, and says so. Any other is its own. */
const char *repository_common(const char *folder);
/* Whether a git folder lies where git keeps those of submodules. */
bool repository_is_module(const char *folder);
/* The work tree that a git folder names, if that one's .git names the folder in turn; or NULL. */
const char *repository_work_tree(const char *folder, const struct git_config *config);

struct git_folder {
    const char *path, *common;
    const char *work_tree; /* or NULL */
    struct git_config config;
    bool config_is_readable;
};

/* A file or link, where git expects its folder. */
struct git_pointer {
    const char *path, *target; /* `target` is NULL if it leads nowhere certain */
};

struct repositories {
    const string_list *within; /* what lies outside these folders is not entered */
    LIST(struct git_folder) folders;
    LIST(struct git_pointer) pointers;
    string_list work_trees;
    size_t effort;
};

/*
 * Adds a work tree's git folder, and those of its submodules and its other work trees. It need not
 * find one that a step has hidden, since the guards treat every folder that looks like one as one.
 */
void repositories_find(struct repositories *found, const char *work_tree);
/* The folder that was found at a path, or NULL. It moves when another is added. */
const struct git_folder *repositories_folder(const struct repositories *found, const char *path);
