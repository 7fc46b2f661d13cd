/*
 * Drops staged changes: those that the user discards, and copies that no longer differ from the
 * host. It must not drop the only copy of a file. A step's move is staged as a new file and a
 * deletion. Apply writes new files first, but it may be told to leave one out, and two files that
 * trade places cannot both be written first. Every call takes a locked box.
 */
#pragma once

#include "box/apply/changes.h"

/* `paths` are absolute, and none means all. It stops a live box. `force` drops an only copy. */
int box_discard(struct box *box, const string_list *paths, bool force, struct error *error);

/*
 * Before an apply first deletes or replaces a file: marks what it leaves staged and the step had
 * moved there from such a file, and all that it has yet to write. The mark is in the merge base,
 * which the caller saves. Returns whether the apply deletes or replaces any file.
 */
bool only_copy_mark(struct changes *changes);
/* Fails if a marked file that the host lacks is at these paths, or anywhere if there is none. */
int only_copy_check(struct box *box, const string_list *paths, struct error *error);

/* Of an idle box: drops the copies that change nothing, and would cover the host's later edits. */
void box_prune_stage(struct box *box);
/* Tells the next box_prune_stage() that there may be no change left at all. */
int box_mark_partial_apply(const struct box *box, struct error *error);
