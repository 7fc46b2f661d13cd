/* Staged files that may be all that is left of files which an apply has taken off the host. */
#pragma once

#include "box/apply/changes.h"
#include "box/store.h"

/*
 * Before an apply first deletes or replaces a file: marks what it leaves staged and the step had
 * moved there from such a file, and all that it has yet to write. The caller saves the bases.
 * Returns whether the apply deletes or replaces any file.
 */
bool only_copy_mark(struct changes *changes);
/*
 * Of a locked box, before it drops what is staged at these paths, or at all if there is none.
 * Fails if a marked file is among that, and the host still lacks it.
 */
int only_copy_check(struct box *box, const string_list *paths, struct error *error);

/* Of a box that is not live: stops staged copies that change nothing from covering the host's. */
void box_prune_stage(struct box *box);
/* Tells the next box_prune_stage() that there may be no change left at all. */
int box_mark_partial_apply(const struct box *box, struct error *error);
