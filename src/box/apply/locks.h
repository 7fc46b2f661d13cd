/*
 * Keeps other writers away while `sbx box apply` or `sbx undo` changes the host. Git is kept away
 * by its own protocol: whoever creates FILE.lock may replace FILE. Such a lock outlives a killed
 * process and blocks git for good, so the cleanup helper removes those that are left.
 */
#pragma once

#include "box/apply/changes.h"

/* Besides refs and reftable/tables.list, git locks these files of its folder. */
#define GIT_LOCKED_NAMES "index HEAD packed-refs config config.worktree shallow"

/* Waits until no other box of the workspace is being applied. Returns the lock's descriptor. */
int box_lock_host(const struct box *box, struct error *error);
/* Removes the temporary files and config locks that an interrupted apply left on the host. */
void box_clean_host(struct box *box);

/* After a kill, `host_lock` stays open until git's locks are gone, so the next run finds none. */
int git_locks_begin(int host_lock, struct error *error);
/* Creates PATH.lock, waiting up to a second for git to release it. */
int git_lock(const char *path, struct error *error);
/* Locks a change's file, if git would. The code is EBUSY if it has changed since the comparison. */
int git_lock_change(const struct change *change, struct error *error);
void git_unlock_beneath(const char *folder);
/* Releases them all. */
void git_locks_end(void);
