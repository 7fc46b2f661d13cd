/* What the classifier's own files share. Other code includes only classifier.h. */
#pragma once

#include "guard/classifier/names.h"

enum {
    OBEYED_CACHE_SIZE = 32,
};

/* The files that git obeys when it runs in one folder: see obeyed.c. */
struct obeyed_cache {
    struct buffer key;
    struct buffer paths; /* folded, and each ends with a NUL */
    unsigned long long made_ms;
};

/* The folder `path` and those above it are nothing to git, up to its first `top_length` bytes. */
struct ordinary_folders {
    struct buffer path;
    size_t top_length;
};

struct classifier {
    const char *workspace;
    string_list roots;
    name_rule_sets rules;

    /* These come from a baseline. */
    struct timespec began;
    string_list present;  /* sorted: what was there before the step, and guarded */
    string_list pointers; /* sorted: the .git files that were there */
    const struct baseline *baseline;

    /* Caches, which are outside the arena. */
    struct obeyed_cache obeyed[OBEYED_CACHE_SIZE];
    size_t next_obeyed;
    struct ordinary_folders ordinary;
    bool has_aliases;
    bool is_scan;               /* so a new link may be the step's, and not yet judged */
    struct buffer link_targets; /* folded, and each ends with a NUL */
    struct buffer hard_links;   /* of struct file_id */
};

/* A change, and the tree that it is judged in. */
struct question {
    struct classifier *classifier;
    const struct tree_view *view;
    const struct proposed_change *change;
    mode_t replaces; /* the mode of what is live at the path, where that is known; or 0 */
};

/* aliases.c: other names of guarded files, by way of the user's own links. */

bool aliases_cover(struct classifier *classifier, const struct tree_view *view, const char *path);
/* For the target of a link that is let through. Returns false if it cannot be guarded. */
bool aliases_add(struct classifier *classifier, const char *target);

/* obeyed.c: the hooks, programs and included files that git's settings name. */

/* `git` is the git folder, and `from` is where git runs. The paths are folded. */
string_list obeyed_paths(struct classifier *classifier, const struct tree_view *view,
                         const char *git, const char *from);
/* Whether a path is at or beneath one of those, or with `may_lead` on the way to one. */
bool obeyed_cover(const string_list *obeyed, const char *path, bool may_lead);

/* content.c */

/* Whether a rebase's list has a command to run, or cannot be read. */
bool content_lists_commands(int fd);
/* A path from a real folder, cleaned; or NULL if a ".." follows a name, which may be a link. */
const char *content_plain_path(const char *folder, const char *text);
/* The same of the path that a one-line file in `folder` names after `prefix`. */
const char *content_pointer(int fd, const char *folder, const char *prefix);

/* config.c */

#define UNKNOWN_EFFECT "sbx cannot tell what it would make git do"

/* Why a git configuration is held, or NULL. */
const char *config_reason(const struct question *question, const char **inert_part);

/* repositories.c: what git makes of a path. */

struct role {
    enum git_role kind;
    const char *folder; /* the git folder or work tree that gives it the role */
    const char *rest;   /* the path from there, folded */
};

typedef LIST(struct role) role_list;

role_list repositories_roles(const struct question *question);
/* Those that come from `git` alone, if it were a git folder. */
void repositories_roles_in(const struct question *question, const char *git, role_list *roles);
bool repositories_is_git_folder(const struct tree_view *view, const char *folder);
bool repositories_is_work_tree(const struct question *question, const char *folder);
/* Whether the step's spec found this git folder, which is then the user's. */
bool repositories_is_in_baseline(const struct classifier *classifier, const char *git);
/* Where a work tree's .git file led before the step: "" if nowhere, and NULL if it had none. */
const char *repositories_earlier_pointer(const struct classifier *classifier,
                                         const char *work_tree);
/* The folder that a work tree's .git is or names in a view. */
const char *repositories_git_folder_of(const struct tree_view *view, const char *work_tree);
/* Whether the file at a path was created since the step began. */
bool repositories_is_new(const struct classifier *classifier, const char *path);
