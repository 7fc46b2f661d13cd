/*
 * A spec as Landlock rules. They repeat what the mounts allow, so that a descriptor or a path that
 * leads past the mounts still leads nowhere, and they close the host's UNIX sockets inside granted
 * trees. Under checked writes they are what leaves every write on the host to the broker.
 */
#pragma once

#include "executor/exec_spec.h"
#include "plan/spec.h"
#include "util/landlock.h"

/*
 * Confines the calling process, which is inside the new root and has the descriptors of `exec`.
 * That is NULL for a whole box, which gets no rule on reading.
 *
 * This is a second barrier, and must never be the only one: unless writes are checked, it succeeds
 * with no rule on files where the kernel lacks Landlock, and for a nested sandbox.
 */
int landlock_confine(const struct spec *spec, const struct exec_spec *exec, struct error *error);
/* The same for a step with no mounts, whose broker makes every write. It needs version 2. */
int landlock_confine_alone(const struct spec *spec, struct error *error);

/*
 * Whether a checked step gets no right to write in this writable mount. A rule covers all that lies
 * beneath it, other mounts too, so that holds for the host's trees and for every folder above one.
 */
bool landlock_leaves_to_broker(const struct spec *spec, const struct mount *mount);
bool landlock_covers_truncation(void);
/* Whether it keeps a process from signalling any outside its domain. */
bool landlock_covers_signals(void);
