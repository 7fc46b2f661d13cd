/* Puts held content in its place on the user's word. It follows no link. */
#pragma once

#include "guard/trust/store.h"

enum approval {
    APPROVAL_FAILED = -1,
    APPROVAL_DONE,
    APPROVAL_CONFLICT, /* the host has changed since, and nothing was written */
};

/* Whether something else is at the path than the hold left there, or than the held content. */
bool held_path_has_changed(const struct held_item *item);

/*
 * Fills `error` for a conflict too. Git's settings are merged key by key. With `yields`, a key that
 * the host has changed keeps the host's value, and is no conflict. The item stays in the store.
 */
enum approval held_approve(const struct held_item *item, bool yields, struct error *error);
