/*
 * Keeps a staged box's refs, and the base of their merge, up to date with the host.
 *
 * A reftable's list names files that the host's git deletes whenever it compacts, and a staged
 * packed-refs hides the refs that the host packs. So before a step the box gets its own copy of the
 * host's tables, or the values that it would miss, with its own changes on top. They are written
 * through the box's mount and under git's locks, since its processes may be running.
 */
#pragma once

#include "box/stage/state.h"

/*
 * Before a step. `root` is the box's root folder, and `is_alone` that no other step is running.
 * Where it fails, the box and its base both stay as they were.
 */
void ref_sync_box(const struct box *box, int root, bool is_alone);
/* After a step: records the base of each repository that had none, while the host still has it. */
void ref_sync_new_bases(const struct stage_state *stage);
/* After an apply: each side's changes count from the refs that both now have. */
void ref_sync_applied(const struct stage_state *stage);

/*
 * Whether a staged path holds refs that are merged by their values, so that its files must not
 * follow the host's one by one. Its base then gets MERGE_BASE_MERGED_REFS.
 */
bool ref_sync_keeps(struct stage_state *stage, const struct entry *entry, struct merge_base *base);
