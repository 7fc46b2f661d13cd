/* Which staged changes need --guarded: the classifier's answer, for the tree after an apply. */
#pragma once

#include "box/apply/changes.h"

/* Once all changes have been found: sets `classifier` and `view`, and each change's `guard`. */
int guarded_find(struct changes *changes, struct error *error);
/* The same two alone. Nothing is judged. */
int guarded_open(struct changes *changes, struct error *error);
void guarded_close(struct changes *changes);

/* After an apply: the guarded content that it wrote is the user's own from then on. */
void guarded_remember_applied(const struct changes *changes);
