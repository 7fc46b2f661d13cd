/*
 * A scratch folder with no overlay. It is a folder in the private root, in which a link whose text
 * is the host's path for that very name stands for the host's entry. Before the first write at or
 * beneath such a link it is "copied up": a file's link gives way to a copy, and a folder's to a
 * folder of more such links. So removing a name is removing its link.
 */
#pragma once

#include "plan/spec.h"

/*
 * real_mount(), but for what a scratch folder still has from the host. That gets a read-only mount
 * of the host's folder, in the arena, so that no write can get there by mistake.
 */
const struct mount *scratch_find_mount(const struct spec *spec, const char *inside);
/* Whether a write to this path, which may be NULL, goes to a scratch folder. */
bool scratch_takes_writes(const struct spec *spec, const char *inside);

/*
 * Copies up a path and the folders above it, and if `is_deep` all beneath it too. Returns 1 if the
 * path must be looked up again, 0 if there was nothing to do, or -1 and errno.
 */
int scratch_copy_up(const struct spec *spec, const char *inside, bool is_deep);
/* Makes the top of a scratch folder, in a folder that exists. Returns -1 and errno. */
int scratch_make(const struct spec *spec, const struct mount *mount);
