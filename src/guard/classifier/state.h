/* What the classifier's own files share. Other code includes only classifier.h. */
#pragma once

#include "guard/classifier/names.h"

#include <time.h>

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

    /* These three come from a baseline. */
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

/* config.c */

/* Why a git configuration is held, or NULL. */
const char *config_reason(const struct question *question, const char **inert_part);

/* repositories.c: what git makes of a path. */

enum git_role {
    ROLE_LINK,         /* a link in a git folder */
    ROLE_HOOK,         /* in hooks/ */
    ROLE_REMOTE,       /* in remotes/ or branches/ */
    ROLE_TODO,         /* a rebase's list of commands */
    ROLE_STRATEGY,     /* names the merge strategy of a rebase or a cherry-pick that has stopped */
    ROLE_CONFIG,       /* config and config.worktree */
    ROLE_COMMONDIR,    /* names the git folder that has the settings and hooks */
    ROLE_GITDIR,       /* names a linked work tree */
    ROLE_MODULE,       /* a file where git may expect a submodule's folder */
    ROLE_INNER_MODULE, /* the same inside another's folder, since a name may have slashes */
    ROLE_POINTER,      /* a .git that is no folder */
    ROLE_OBEYED,       /* git's settings name it */
    ROLE_GIT_FOLDER,   /* it makes its folder one that git takes for its own */
    ROLE_WORK_TREE,    /* a new .git */
};

struct role {
    enum git_role kind;
    const char *folder; /* the git folder or work tree that gives it the role */
    const char *rest;   /* the path from there, folded */
};

typedef LIST(struct role) role_list;

role_list repositories_roles(const struct question *question);
/* Those that come from `git` alone, if it were a git folder. */
void repositories_roles_in(const struct question *question, const char *git, role_list *roles);
bool repositories_is_git_folder(const struct question *question, const char *folder);
bool repositories_is_work_tree(const struct question *question, const char *folder);
/* Whether the step's spec found this git folder, which is then the user's. */
bool repositories_is_in_baseline(const struct classifier *classifier, const char *git);
/* The folder that a work tree's .git is or names in a view. */
const char *repositories_git_folder_of(const struct tree_view *view, const char *work_tree);
/* Whether the file at a path was created since the step began. */
bool repositories_is_new(const struct classifier *classifier, const char *path);
