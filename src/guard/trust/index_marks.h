/*
 * Keeps git from seeing a hold as the user's change to a tracked file. Only the entries' flags and
 * cached file status are changed, under git's lock, so what is staged stays as it is.
 *
 * The entry of a file that is missing gets the assume-unchanged bit. That bit would make a later
 * checkout refuse a file that kept its old content. So there the entry gets the old file's status
 * instead: git then takes the file to be up to date, until the user edits it.
 */
#pragma once

#include "guard/trust/store.h"

/*
 * The items are sorted by path. `running_step` is NULL, or the id of a step that still sees its own
 * held files. Their entries get the bit and keep their status, so that git agrees on both sides.
 */
void index_marks_set(const held_list *items, const char *running_step);
/* For items that have been settled: git compares their files again. */
void index_marks_clear(const held_list *items);
