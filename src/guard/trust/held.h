/*
 * Holds what a step wrote at a guarded path, until the user approves or rejects it. It waits in the
 * state folder. If there is no room, it waits in the workspace's .sbx-held/, under a name that no
 * tool obeys and that git ignores, so nothing is ever lost. No link is followed, and no call here
 * grows the arena.
 */
#pragma once

#include "guard/trust/content.h"
#include "util/arena.h"

/* A folder of this name has been dealt with: what is in it needs no holding. */
#define HELD_OVERFLOW_FOLDER ".sbx-held"

struct hold_request {
    const char *path;      /* absolute, and resolved up to its last name */
    const char *workspace; /* messages give paths from it, and `sbx audit held` lists by it */
    const char *why;
    /*
     * For a file of git's settings: the text from which the held one differs by just the held keys,
     * such as its inert part. Approving merges that difference into the host's file. Else NULL.
     */
    const char *git_settings_base;
};

/*
 * Both tell the user, log the event `held`, and return 1 if the caller should list the path in
 * --result. They return 0 if there was nothing to hold, and -1 once they have said why they failed.
 */

/*
 * For content that never was on the host. Call it when the host's path is as it will stay: approval
 * replaces only that. It takes the place of what the same step had held there before.
 */
int held_keep_content(const struct hold_request *request, const struct guarded_content *content);
/*
 * Moves a file, a link or a whole folder out of the host's tree. `replacement`, unless it is NULL,
 * takes its place: the user's earlier content, or the inert part of git's settings.
 */
int held_take(const struct hold_request *request, const struct guarded_content *replacement);

/*
 * Keeps `git commit -a` from recording that a held file is missing or has its old content. It needs
 * git's lock, which a checkout has while its files are held. So call it at the end of a step that
 * held something, and after such a step's git has replaced an index.
 */
void held_update_indexes(const char *workspace);
/* The same while this process's step runs, and has what it wrote in place of the host's files. */
void held_update_indexes_during_step(const char *workspace);

/* The store in the state folder. Each record is of one file, link or empty folder. */

enum {
    HELD_ID_LENGTH = 12,
};

struct held_item {
    const char *path, *workspace, *why, *step;
    const char *digest;      /* of the held content */
    const char *host_digest; /* of what was left at the path */
    mode_t mode;
    bool is_git_settings;
    /* The store fills in the rest. */
    const char *id, *file;
    struct timespec time;
    bool was_shown;
    size_t base_at, base_size;
};

typedef LIST(struct held_item) held_list;

/* The store while items are being added. It is locked until `fd` is closed. */
struct held_store {
    int fd;
    string_list names;
    size_t bytes;
};

/* These return -1 and errno. */
int held_store_open(struct held_store *store);
/* `base` may be NULL. A store that has reached its bounds gives EDQUOT. */
int held_store_add(struct held_store *store, struct held_item *item, const char *base,
                   const struct loaded_content *content);
/* Removes the earlier items at a new one's path that it makes needless. */
void held_store_drop_superseded(const struct held_store *store, const struct held_item *item);

/* Sorted by path, and the oldest first within one. */
int held_store_list(held_list *items);
/* `base` may be NULL. */
int held_item_load(const struct held_item *item, const char **base, struct loaded_content *content);
void held_item_mark_shown(const struct held_item *item);
int held_item_remove(const struct held_item *item);

/* Undoes held_update_indexes() for items, sorted by path, that are approved or rejected. */
void index_marks_clear(const held_list *items);

enum approval {
    APPROVAL_FAILED = -1,
    APPROVAL_DONE,
    APPROVAL_CONFLICT, /* the host has changed since, and nothing was written */
};

/* Whether something else is at the path than the hold left there, or than the held content. */
bool held_path_has_changed(const struct held_item *item);

/*
 * Fills `error` for a conflict too. Git's settings are merged key by key. With `yields`, a key that
 * the host has changed keeps the host's value, and is no conflict. The item stays in the store.
 */
enum approval held_approve(const struct held_item *item, bool yields, struct error *error);
