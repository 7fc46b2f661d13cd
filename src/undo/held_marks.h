/*
 * An index that comes back has the marks of what was held when it was kept, which hide those files
 * from `git status`. They are taken off, and set again for what is held at present.
 */
#pragma once

#include "guard/classifier/classifier.h"
#include "undo/changes.h"

/* Takes git's locks itself. */
void undo_renew_held_marks(const struct undo_changes *changes, const struct classifier *classifier);
