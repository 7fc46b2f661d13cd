/*
 * Makes the stage show the host's version of a path again. A path that only the top layer has is
 * removed from it. But frozen layers cannot change, and a deleted folder shows nothing of the
 * host's, so there the host's version is copied to the top. This changes the layer behind
 * overlayfs's back: a live box must be paused, and its caches dropped afterwards.
 */
#pragma once

#include "box/stage/state.h"

/* Whether it takes no more than removing the path from the top layer. */
bool revert_is_removal(const struct entry *entry);
/* Returns 1 if that reverts all beneath it too, 0 if not, or -1 and errno. */
int revert_entry(const struct entry *entry);
/* Gives a staged folder the mode of the host's. Returns -1 and errno. */
int revert_mode(const struct entry *entry);
/* The reverse, for a name that no layer has: stages its deletion. Returns -1 and errno. */
int stage_whiteout(const struct entry *entry);

/*
 * When git packs objects in the box, it deletes the folders objects/XX, which hides the objects
 * that the host later writes there. Apply never deletes objects, so that is simply reverted. In a
 * frozen layer it cannot be, and the host's objects are copied up once its folder has changed.
 */
bool objects_are_covered(const struct entry *entry, const struct merge_base *base);
void objects_uncover(struct stage_state *stage, const struct entry *entry);
