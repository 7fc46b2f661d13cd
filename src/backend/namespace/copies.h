/*
 * A single file that is granted writable is a copy inside, in a folder that takes new names, so
 * that it can be saved by write-then-rename. The file sync (supervisor/file_sync.h) carries changes
 * across.
 */
#pragma once

#include "plan/spec.h"

/*
 * The name, in the private tmpfs, of the folder that is laid around this mount's copy. NULL if it
 * needs none, or an earlier mount has it.
 */
const char *copies_cover_name(const struct spec *spec, const struct mount *mount);

/* In init, once every mount is in place beneath `root`. `store` is the private tmpfs. */
int copies_place(const struct spec *spec, int root, int store, struct error *error);
