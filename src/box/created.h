/*
 * Boxes that `sbx box create` made, and their forks. BOX/profile has the options that they were
 * given (policy/record.h). It is written once, before box.json, and never changes.
 *
 * One that has no workspace is stored as if its workspace were NO_WORKSPACE, and is found by its
 * name from any folder. No box of any workspace may have the same name.
 */
#pragma once

#include "box/store.h"
#include "plan/workspace.h"
#include "policy/record.h"

#define NO_WORKSPACE "/"

/* Leaves `record->text` NULL for a box that is missing or was not created. Needs no lock. */
int box_read_created(const char *workspace, const char *name, struct record *record,
                     struct error *error);
bool box_has_no_workspace(const struct box *box);
/* Those whose names work here: the workspace's, and then those that have none. */
box_list box_all_usable(const struct workspace *workspace);

/* Makes `workspace` that of a box that has none. */
void box_leave_workspace(struct workspace *workspace);
/* Does so if the name means such a box. Every verb that takes a box's name calls this first. */
int box_locate(const char *name, struct workspace *workspace, struct error *error);

/*
 * Begins a box with a name that is free, and leaves it locked. `text` is its record, or NULL. It
 * exists from its first box_save(); if that is not reached, call box_remove().
 */
int box_begin_new(const char *workspace, const char *name, const char *text, struct box *box,
                  struct error *error);
/* For a locked box: fails unless the policy was loaded with the record that the box has now. */
int box_check_created(const struct box *box, const struct policy *policy, struct error *error);
