/* Git's configuration in a stage: which keys may reach the host, and the merge that takes them. */
#pragma once

#include "box/changes.h"

/* Adds the repositories whose settings differ from the host's, merged without --guarded. */
void settings_find(struct changes *changes);
/* Works out the merge again: of every key with `guarded`, and over the host's with `force`. */
void settings_merge(const struct changes *changes, struct setting_change *setting, bool guarded,
                    bool force);
/* Writes a merge, if the host's file is still the one that was merged. */
int settings_write(const struct setting_change *setting, struct error *error);
/* After a merge: the box keeps its copy, in which only the keys held back are still changes. */
int settings_settle(const struct box *box, const struct setting_change *setting,
                    struct error *error);
/* Removes the locks that a killed apply left. */
void settings_unlock(const struct box *box);
