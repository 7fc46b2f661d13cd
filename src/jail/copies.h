/*
 * A single file that is granted writable is a copy inside, in a folder that takes new names, so
 * that it can be saved by write-then-rename. The courier (run/courier.h) carries changes across.
 */
#pragma once

#include "jail/plan.h"

/*
 * The name, in the private tmpfs, of the folder that is laid around this mount's copy. NULL if it
 * needs none, or an earlier mount has it.
 */
const char *copies_cover_name(const struct plan *plan, const struct mount *mount);

/* In init, once every mount is in place beneath `root`. `store` is the private tmpfs. */
int copies_place(const struct plan *plan, int root, int store, struct error *error);
