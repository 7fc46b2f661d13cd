/*
 * Applies and discards git's refs one by one, where comparing files cannot tell what changed: in a
 * reftable, and once either side has packed its refs or the box has deleted a loose one. Other
 * loose refs are staged files like any other. A "migration" is `git refs migrate`, between the two
 * formats.
 */
#pragma once

#include "box/apply/changes.h"
#include "git/ref_store.h"

/* Adds those of a staged folder, and takes the files that they stand for out of its children. */
void ref_changes_find(struct changes *changes, const struct git_context *context,
                      entry_list *children);
/* Once all changes and the guards are known: decides which are guarded or in conflict. */
void ref_changes_judge(struct changes *changes);
/* Returns whether any lies at or beneath the path. */
bool ref_changes_choose(struct changes *changes, const char *path);
/* Once the settings are merged. Fails if what is chosen cannot be applied. */
int ref_changes_check(struct changes *changes, bool takes_guarded, struct error *error);

/* Takes git's locks. The code is EBUSY if the host has changed a ref since it was compared. */
int ref_changes_lock(const struct changes *changes, struct error *error);
int ref_changes_write(const struct changes *changes, struct error *error);
/*
 * Of each folder that the box has migrated to this format: makes git use the new files, while the
 * old ones are still whole. For a reftable it first writes the tables.
 */
int ref_changes_switch(struct changes *changes, enum ref_format format, struct error *error);
/* Writes the host's value to a path in the state folder, as a loose ref. */
int ref_change_save(const struct ref_change *change, const char *path, struct error *error);

/* Makes the chosen ones no change. The box's next step sees the host's values. */
int ref_changes_discard(const struct changes *changes, struct error *error);
