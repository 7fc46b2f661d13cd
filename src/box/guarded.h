/*
 * Which staged changes the host would run or obey. The rules are those of the sweep (src/guard/),
 * asked of the tree as it would be after an apply, and at any depth.
 */
#pragma once

#include "box/changes.h"

/* `children` are the folder's staged names. */
const struct place *guarded_place(const struct entry *folder, const entry_list *children,
                                  const struct place *parent);

/* Why a change needs --guarded, or NULL. All changes must have been found. */
const char *guarded_reason(const struct changes *changes, const struct change *change);
