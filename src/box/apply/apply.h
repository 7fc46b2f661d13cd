/* The two ends of staged changes: the host takes them, or they are dropped. The box is locked. */
#pragma once

#include "box/store.h"

struct apply_request {
    string_list paths; /* absolute; none means all */
    bool force, guarded;
};

/* Says what it held back or saved. Returns 0, EXIT_NO if something chosen is not applied, or -1. */
int box_apply(struct box *box, const struct apply_request *request, struct error *error);
/* `paths` are absolute, and none means all. It stops a live box. `force` drops an only copy. */
int box_discard(struct box *box, const string_list *paths, bool force, struct error *error);
