/*
 * What applying a box would do to the host, and what stands in the way. Each staged path has three
 * versions: its merge base, the stage's and the host's. Git's settings and refs are merged by their
 * values, since both sides often change different parts of one file. Diff, apply and discard all
 * start from this list.
 */
#pragma once

#include "box/stage/state.h"
#include "git/merge.h"
#include "git/refs.h"

/* How git would see a folder in which something is staged. */
struct git_context {
    const struct entry *folder;
    const struct git_context *parent;
    bool is_git, was_git; /* git would take it for its own: after an apply, and before */
    const struct git_context *dot_git; /* the nearest git folder, if this lies in a .git */
};

struct change {
    const struct entry *entry;
    const struct git_context *context;
    struct merge_base *base; /* or NULL */
    size_t end;              /* in the list: just past the changes beneath it */
    /* Each is a reason, or NULL: it needs --force, it needs --guarded, it cannot be applied. */
    const char *conflict, *guard, *obstacle;
    struct blend *blend; /* what to write in place of the box's file, or NULL: see blend.h */
    const char *ignored; /* the path at or above it that git ignores, or NULL: see diff/folds.h */
    bool is_merged;      /* the host has edited another part of the file */
    bool is_sensitive;   /* the host would run or obey it, even if this content needs no flag */
    bool is_chosen, is_held, is_written;
};

/* A box's copy of a repository's `config`: see repository/config.h. */
struct staged_config {
    const char *folder; /* the host's git folder */
    const char *given;  /* the merge base */
    const char *text;   /* as steps left it: hostile, and NULL if it is no longer a readable file */
};
struct setting_change {
    struct staged_config config;
    const char *path;
    struct merge merge;
    bool is_unreadable, is_chosen;
};

/* A ref that is merged by its value: see ref_changes.h. */
struct ref_change {
    const struct entry *git;
    const struct ref_sides *sides;
    const struct ref_update *update; /* NULL if this stands for all of the folder's refs */
    const char *path;                /* that it would have as a loose ref */
    const char *conflict, *guard, *obstacle;
    bool is_chosen, is_held;
};

struct changes {
    struct stage_state stage;
    struct classifier *classifier;
    const struct tree_view *view; /* of the host after an apply */
    LIST(struct change) files;    /* a folder is followed by what is beneath it */
    LIST(struct setting_change) settings;
    LIST(struct ref_change) refs;
    entry_list identical;    /* staged, and the same on the host */
    entry_list specials;     /* FIFOs and sockets, which are never applied */
    entry_list left_to_host; /* git's locks, and objects that the box deleted; never applied */
    /* Only for changes to an image (image/image_changes.h): its root, and where a patch starts. */
    const char *image, *patch_folder;
};

#define CHANGES(name) \
    __attribute__((cleanup(changes_close))) struct changes name = {.stage.lock = -1}

/* Of a locked, staged box. It reads only staged paths, and the host's folders that they delete. */
int changes_find(struct box *box, struct changes *changes, struct error *error);
void changes_close(struct changes *changes);

/* Chooses those at or beneath the paths, or all if there is none. A path with none is an error. */
int changes_choose(struct changes *changes, const string_list *paths, struct error *error);

/* Whether both sides have the same type, mode and content. */
bool entry_is_same(const struct entry *entry);

/* Whether a locked box has anything to apply. True where that cannot be told. */
bool box_has_changes(struct box *box);

static inline bool change_will_apply(const struct change *change)
{
    return change->is_chosen && !change->is_held;
}

static inline bool change_is_of_folders(const struct change *change)
{
    return (!change->entry->host.st_mode || S_ISDIR(change->entry->host.st_mode)) &&
           (!change->entry->staged.st_mode || S_ISDIR(change->entry->staged.st_mode));
}

/* A path as the user knows it: from the workspace, if it lies there. */
const char *changes_shown(const struct changes *changes, const char *path);
