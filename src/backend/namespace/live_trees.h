/*
 * Exchanges trees of the host's folders in a running sandbox. A new tree is put together with its
 * hides, masks and guards in a mount namespace that no step is in, and attached in one call. An old
 * one is moved out of reach whole: unmounting it would take its hides off first, under the eyes of
 * any process that still has a descriptor of it.
 */
#pragma once

#include "backend/backend.h"

struct tree_exchange {
    const struct sandbox *sandbox;
    const struct spec *built; /* the spec from which the sandbox was built */
    mount_list old;           /* only the top of each tree */
    mount_list new;           /* in the spec's order, with their parents */
    string_list new_tops;     /* paths */
};

/* Whether live_trees_exchange() can make a mount, as the top of a tree or inside one. */
bool live_tree_can_hold(const struct mount *mount, bool is_top);

/* On failure the sandbox is as it was, unless the code is ENOTRECOVERABLE: then it must end. */
int live_trees_exchange(const struct tree_exchange *self, struct error *error);
