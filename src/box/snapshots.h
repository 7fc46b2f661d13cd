/* Snapshots and forks of a staged box's files and home. Every call takes a locked box. */
#pragma once

#include "box/store.h"

/* A live box is held still meanwhile, and goes on. */
int snapshots_take(struct box *box, const char *label, struct error *error);
/* To a new box of that name. */
int snapshots_fork(struct box *box, const char *name, struct error *error);
/* Stops a live box. `force` drops an only copy. */
int snapshots_roll_back(struct box *box, const char *label, bool force, struct error *error);

/* Of a box that is not live: merges its frozen layers into one, if it has more than `most`. */
int snapshots_flatten(struct box *box, size_t most, struct error *error);
