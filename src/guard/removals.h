/*
 * Tells, after a step, whether it can have removed a file from the host's folders. Nothing lists
 * those beforehand, since that would slow every start. But a removal changes the times of a folder
 * that is still there.
 */
#pragma once

#include "guard/leftovers.h"

struct removals {
    bool are_possible; /* a folder has changed, or not all could be checked */
    int64_t latest;    /* the last change to a folder that no new name in it explains, or 0 */
};

/*
 * Also sets `has_original` in the leftovers that were copied from these folders. It stops once it
 * has done work in proportion to the leftovers.
 */
struct removals removals_find(const string_list *writable, struct leftovers *leftovers);
