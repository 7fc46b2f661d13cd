/*
 * The classifier lets no step write a protected file or git's settings, or make a repository around
 * such settings. An undo may give the user their own back, unless they name files that a step could
 * have replaced in the meantime.
 */
#pragma once

#include "guard/classifier/classifier.h"
#include "guard/trust/trust.h"
#include "undo/changes.h"

/* Whether the earlier version of a path may come back, though the classifier would hold it. */
bool undo_version_is_users_own(struct undo_changes *changes, struct classifier *classifier,
                               const char *path, const struct guarded_content *content);
