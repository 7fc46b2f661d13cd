/*
 * `sbx box apply`: writes a locked box's staged changes to the host. A conflict stops it before any
 * write, and a guarded change is held back. Each file is replaced by a rename, in an order that
 * keeps a git repository sound, so after a kill or a full disk the same command finishes the job.
 */
#pragma once

#include "box/store.h"

struct apply_request {
    string_list paths; /* absolute; none means all */
    bool force, guarded;
    bool asks; /* which changes to apply: see pick.h */
};

/* Says what it held back or saved. Returns 0, EXIT_NO if something chosen is not applied, or -1. */
int box_apply(struct box *box, const struct apply_request *request, struct error *error);
