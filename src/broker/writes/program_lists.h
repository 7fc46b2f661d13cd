/*
 * Landlock refuses, with EXDEV, to move or link a file to where it would gain a right. Under `exec`
 * that right is to be run, so the broker refuses the same.
 */
#pragma once

#include "broker/writes/lookup.h"

/* Whether `source` would be on one of the lists in the folder of `target`, and is not yet. */
bool program_lists_would_gain(const program_rule_list *rules, int root, const struct found *source,
                              const struct found *target);
