/*
 * Git's `config` in a staged box. It can hold credentials and name programs to run, so it is not
 * among the staged files, unless a step unguarded it. Steps edit a copy without the credentials,
 * which is stored in the top layer, and apply merges that key by key. A reflog or FETCH_HEAD that
 * has a login in it gets such a copy too (git/logs.h).
 */
#pragma once

#include "box/apply/changes.h"
#include "plan/spec.h"

/* In a layer. Each has a file for each repository, named by the hash of its git folder's path. */
#define CONFIGS_GIVEN "given" /* that path, a NUL, and the text without the step's changes */
#define CONFIGS_EDITED "git"  /* what steps see and write */

/* Brings the copies up to date with the host, keeping what steps have changed. */
int configs_prepare_mounts(const struct box *box, struct spec *spec, struct error *error);
/* The same between the steps of a live box. A copy that git has locked is left for the next. */
int configs_refresh(const struct box *box, const struct spec *spec, struct error *error);
/* From one layer to a new one. Returns -1 and errno. */
int configs_copy(const char *from, const char *to);
/* Drops the changes to one. The box is idle or paused. */
int configs_discard(const struct box *box, const char *folder, struct error *error);

/* Adds the repositories whose settings differ from the host's, merged without --guarded. */
void settings_find(struct changes *changes);
/* Works out the merge again: of every key with `guarded`, and over the host's with `force`. */
void settings_merge(const struct changes *changes, struct setting_change *setting, bool guarded,
                    bool force);
/* Writes a merge, if the host's file is still the one that was merged. */
int settings_write(const struct setting_change *setting, struct error *error);
/* After a merge: the box keeps its copy, in which only the keys held back are still changes. */
int settings_mark_applied(const struct box *box, const struct setting_change *setting,
                          struct error *error);
/* Removes the locks that a killed apply left. */
void settings_unlock(const struct box *box);
