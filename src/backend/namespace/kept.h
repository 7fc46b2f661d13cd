/* Mount points, links and seeds in a folder that a box keeps, where a step may have left anything.
 */
#pragma once

#include "plan/spec.h"

/* Makes what a mount needs in its kept parent, beneath `root`. Returns -1 and errno. */
int kept_make(int root, const struct mount *mount, mode_t mode);
/* Readies a kept folder, whose mount is `tree`, for a new start. Returns -1 and errno. */
int kept_tidy(const struct spec *spec, const struct mount *kept, int tree);
