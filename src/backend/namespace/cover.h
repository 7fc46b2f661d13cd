/*
 * A cover lets a read-only folder take new names. It is a folder of the store, laid over the other,
 * in which each entry that the other has now is mounted again as it was.
 */
#pragma once

#include "plan/spec.h"

/* Of a host folder. */
bool cover_is_possible(const struct spec *spec, const char *folder);
/*
 * In init. Covers `folder` beneath `root` with a new one, `name` in the store, and gives that
 * mount these attributes. Returns -1 and errno.
 */
int cover_lay(const struct spec *spec, int root, const char *folder, int store, const char *name,
              uint64_t attributes);
