/* What `sbx undo` does about earlier versions that are guarded, and about git's index. */
#pragma once

#include "guard/classifier/classifier.h"
#include "guard/trust/trust.h"
#include "undo/changes.h"

/*
 * The classifier lets no step write a protected file or git's settings, or make a repository around
 * such settings. An undo may give the user their own back, unless they name files that a step could
 * have replaced in the meantime. Returns whether this earlier version may come back.
 */
bool undo_version_is_users_own(struct undo_changes *changes, struct classifier *classifier,
                               const char *path, const struct guarded_content *content);
/*
 * A restored index still marks the files that were held when it was kept, which hides them from
 * `git status`. This clears those marks, and marks what is held now. It takes git's locks itself.
 */
void undo_renew_held_marks(const struct undo_changes *changes, const struct classifier *classifier);
