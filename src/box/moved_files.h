/* Keeps the files that steps moved into a box's own folders, before those are deleted. */
#pragma once

#include "box/store.h"

/*
 * Both take a box that is locked and not live. If such a file cannot be saved they fail, or with
 * `force` only say so.
 */

/* For its removal: from its home, its /tmp and /var/tmp, and its changes to an image. */
int moved_files_keep_all(const struct box *box, bool force, struct error *error);
/* For a rollback to these frozen layers: from the layers that it leaves. */
int moved_files_keep_above(const struct box *box, const string_list *layer_ids, bool force,
                           struct error *error);
