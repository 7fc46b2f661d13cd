/* What the two files of the inventory share: the walk of a tree, and what decides where it goes. */
#pragma once

#include "guard/classifier/names.h"
#include "guard/inventory.h"

#include <limits.h>

struct position {
    const char *path;
    pattern_list patterns;
    bool is_root;
    bool has_no_names;  /* the default names mean nothing here */
    bool only_changed;  /* only what has changed since the step began is looked at */
    bool is_in_git;     /* git writes through a link here */
    bool is_in_modules; /* a submodule's name can lead to any folder or file here */
};

struct walk {
    struct baseline *baseline;
    const char *workspace;
    enum inventory_scope scope;
    int64_t began;
    string_list roots, mounted;          /* sorted */
    string_list exposed;                 /* guarded paths that have lost their mounts */
    struct git_config relative_settings; /* the user's, whose meaning depends on where git runs */
    pattern_list names;
    /* A name can match one of `names` only if it has one of these first or last characters. */
    bool starts_name[UCHAR_MAX + 1], ends_name[UCHAR_MAX + 1];
    string_list work_trees, git_folders;
    string_list fully_walked; /* those of the two where `only_changed` did not apply */
    bool has_skipped_dependency, enters_everything;
    struct inventory found;
};

/* Lists what is at and beneath a resolved folder. */
void walk_tree(struct walk *walk, struct position at);
void walk_add_item(struct walk *walk, const struct position *at, const char *path,
                   struct pattern pattern);
/* Whether a subfolder of this name is too large to walk whole. */
bool walk_is_large(const struct position *at, bool is_git_folder, const char *name);
