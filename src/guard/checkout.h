/*
 * A guarded file is mounted read-only, so a step's checkout, pull or reset cannot update it, and
 * git says little about why. This compares git's index before and after the step, and tells the
 * user.
 */
#pragma once

#include "guard/baseline.h"

#include <stdint.h>

struct checkout_watch {
    const char *workspace, *folder;
    string_list guarded; /* from the workspace */
    int index;           /* as it was: git replaces the file, and this keeps the old one */
    int64_t reflog, original_head; /* their ctimes */
    bool failed;                   /* the step; set before the end */
};

void checkout_watch_start(const struct baseline *baseline, const char *workspace,
                          struct checkout_watch *watch);
/* For a later step of a box. */
void checkout_watch_again(struct checkout_watch *watch);
void checkout_watch_end(struct checkout_watch *watch);
