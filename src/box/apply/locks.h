/* Keeps the host's git from the files that an apply is to write, by git's own locks. */
#pragma once

#include "box/apply/changes.h"
#include "box/deputy.h"

/*
 * Takes the lock that git would for this change, if any, and waits a second for it. The code is
 * EBUSY if git has changed the file since it was compared.
 */
int locks_take(const struct deputy *deputy, const struct change *change, struct error *error);
/* Takes git's lock on one of its files, and waits as long. */
int locks_take_path(const struct deputy *deputy, const char *path, struct error *error);
