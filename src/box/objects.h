/* Keeps the host's new git objects in view of a stage that has packed or pruned its own. */
#pragma once

#include "box/touched.h"

/* Whether a staged deletion covers loose objects that the host has, or may yet write. */
bool objects_are_covered(const struct entry *entry, const struct file_base *file_base);
/* It changes the top layer directly, so a live box is held still, and refreshed afterwards. */
void objects_uncover(struct touched *touched, const struct entry *entry);
