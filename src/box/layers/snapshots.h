/*
 * Snapshots and forks of a box's staged files, its changes to an image, and its home. Each freezes
 * the top layer, unless that is unused, and starts an empty one. So nothing is copied unless the
 * box is live. Every call takes a locked box.
 */
#pragma once

#include "box/store.h"

/* A live box is paused meanwhile. */
int snapshots_take(struct box *box, const char *label, struct error *error);
/* To a new box of that name. */
int snapshots_fork(struct box *box, const char *name, struct error *error);
/* Stops a live box. `force` drops even the only copy of a file. */
int snapshots_roll_back(struct box *box, const char *label, bool force, struct error *error);
/* Of an idle box: merges its frozen layers into one, if it has more than `most`. */
int snapshots_flatten(struct box *box, size_t most, struct error *error);
/* Of an idle box: drops all changes to its image, atomically. Its snapshots keep theirs. */
int snapshots_drop_system(struct box *box, struct error *error);

/*
 * Before an idle box is removed: saves the files that steps moved from the host into its own
 * folders. If one cannot be saved it fails, or with `force` only says so.
 */
int moved_files_keep_all(const struct box *box, bool force, struct error *error);
/* The same before changes to its image are dropped. */
int moved_files_keep_from_image(const struct box *box, bool force, struct error *error);
