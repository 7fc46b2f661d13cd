/* Makes the stage show the host's version of a path again. The box is locked, and not live. */
#pragma once

#include "box/stage/entry.h"
#include "box/stage/state.h"

/* Whether that takes no more than removing it from the top layer. */
bool revert_is_removal(const struct entry *entry);
/* The reverse, for a name that no layer has: stages its deletion. Returns -1 and errno. */
int stage_whiteout(const struct entry *entry);
/* Gives a staged folder the mode of the host's. Returns -1 and errno. */
int revert_mode(const struct entry *entry);
/* Returns 1 if that settles all beneath it too, 0 if not, or -1 and errno. */
int revert_entry(const struct entry *entry);

/* Keeps the host's new git objects in view of a stage that has packed or pruned its own. */

/* Whether a staged deletion covers loose objects that the host has, or may yet write. */
bool objects_are_covered(const struct entry *entry, const struct merge_base *base);
/* It changes the top layer directly, so a live box is held still, and refreshed afterwards. */
void objects_uncover(struct stage_state *stage, const struct entry *entry);
