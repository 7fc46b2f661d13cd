/* Keeps the files that steps moved into a box's own folders, before those are deleted. */
#pragma once

#include "box/store.h"

/*
 * Both take a box that is locked and not live. If such a file cannot be saved they fail, or with
 * `force` only say so.
 */

/* For its removal: from its home, its /tmp and /var/tmp, and its changes to an image. */
int moved_files_keep_all(const struct box *box, bool force, struct error *error);

/* Snapshots and forks of a staged box's files and home. Every call takes a locked box. */

/* A live box is held still meanwhile, and goes on. */
int snapshots_take(struct box *box, const char *label, struct error *error);
/* To a new box of that name. */
int snapshots_fork(struct box *box, const char *name, struct error *error);
/* Stops a live box. `force` drops an only copy. */
int snapshots_roll_back(struct box *box, const char *label, bool force, struct error *error);

/* Of a box that is not live: merges its frozen layers into one, if it has more than `most`. */
int snapshots_flatten(struct box *box, size_t most, struct error *error);
