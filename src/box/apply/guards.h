/*
 * Which staged changes need --guarded, because a program on the host would run or obey them. The
 * classifier judges the tree as it would be after an apply. It uses the guards of every step that
 * the box has had, so that no later step, and no rollback, can remove one.
 */
#pragma once

#include "box/apply/changes.h"
#include "plan/spec.h"

/* Stores the guards of a step, or those of the box that a fork is made from. */
int guards_remember(const struct box *box, const struct spec *spec, struct error *error);
int guards_inherit(const struct box *from, const struct box *to, struct error *error);

/* Once all changes have been found: sets `classifier` and `view`. */
int guarded_open(struct changes *changes, struct error *error);
/* The same, and sets each change's `guard`. */
int guarded_find(struct changes *changes, struct error *error);
/* After an apply: the guarded content that it wrote is the user's own from then on. */
void guarded_remember_applied(const struct changes *changes);
