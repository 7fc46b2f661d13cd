/*
 * Lists the files that the host may run or obey in the folders that a step can write: those with
 * guarded names, and git's control files, at any depth. It goes by names alone and errs towards
 * listing more, since the classifier has the last word. Each item has a signature made of its
 * inode, size and ctime. No step can set a ctime, so whatever it writes or renames has a new
 * signature.
 *
 * Dependency folders and git's objects are too large to walk at each step. They are entered only
 * along the folders that have changed since the step began, and where a gitlink or a .git file
 * leads.
 */
#pragma once

#include "guard/baseline.h"

#include <sys/types.h>

enum inventory_kind {
    INVENTORY_NAME,      /* a guarded name, or a file in a guarded folder */
    INVENTORY_GIT,       /* a hook, a link or a control file of git's */
    INVENTORY_CONFIG,    /* a repository's configuration */
    INVENTORY_MARKER,    /* HEAD or objects, which make a git folder of any folder */
    INVENTORY_UNCHECKED, /* a folder that is too deep to enter */
};

struct inventory_item {
    const char *path, *signature;
    enum inventory_kind kind;
    bool is_immediate; /* a running tool may obey it at once: it is git's, or at a root's top */
};

/* A link in a guarded folder, or on the way to a name whose pattern goes on with `rest`. */
struct inventory_link {
    const char *path, *rest;
};

struct unlocked_path {
    const char *path;
    mode_t mode;
};

struct inventory {
    LIST(struct inventory_item) items;
    string_list folders; /* with INVENTORY_ROOTS, those that were read */
    /* With INVENTORY_DEEP_NAMES, these three take the place of `items`. */
    string_list names; /* the top-most guarded paths */
    string_list hooks; /* git's folders of hooks that are not empty */
    LIST(struct inventory_link) links;
    LIST(struct unlocked_path) unlocked;
};

enum inventory_scope {
    INVENTORY_DEEP_NAMES, /* for a spec: only the workspace, and nothing on disk is changed */
    INVENTORY_BASELINE,   /* when the step begins */
    INVENTORY_ROOTS,      /* while it runs: only the top of each writable root, and its .git */
    INVENTORY_MEANWHILE,  /* while it runs */
    INVENTORY_AFTERWARDS,
};

/*
 * A step can make a folder unreadable. The owner then has the folder's permissions back until
 * inventory_lock_again().
 */
struct inventory inventory_take(struct baseline *baseline, const char *workspace,
                                enum inventory_scope scope);
/* Adds to the owner's permissions, if any of `wanted` is missing. It follows no link. */
void inventory_unlock(struct inventory *inventory, const char *path, mode_t wanted);
void inventory_lock_again(struct inventory *inventory);

/*
 * What tells a mounted file or folder from any that takes its place, or NULL if it is missing. The
 * host can edit it meanwhile, and a step cannot.
 */
const char *inventory_identity(const char *path);
