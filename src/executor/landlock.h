/*
 * Landlock, the second wall. It repeats the spec, so that a descriptor or a path that leads past
 * the mounts still leads nowhere, and closes the host's UNIX sockets inside granted trees.
 */
#pragma once

#include "plan/spec.h"
#include "util/landlock.h"

/*
 * Confines the calling process, which is inside the new root. `fds` are the descriptors that the
 * step inherits. Does nothing where the kernel has no usable Landlock.
 */
int landlock_confine(const struct spec *spec, const int *fds, size_t fd_count, struct error *error);

/*
 * Whether a checked step gets no right to write in this writable mount. A rule covers all that lies
 * beneath it, other mounts too, so that holds for the host's trees and for every folder above one.
 */
bool landlock_leaves_to_broker(const struct spec *spec, const struct mount *mount);
bool landlock_covers_truncation(void);

/* Adds a layer in which only these files, and those beneath these folders, can be executed. */
int landlock_limit_programs(const string_list *paths, struct error *error);
