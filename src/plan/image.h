/*
 * What a step takes from an image of the store: its root, its configuration and its accounts. All
 * of that is a stranger's work, so links resolve inside it and its files are parsed in a confined
 * child.
 */
#pragma once

#include "plan/workspace.h"
#include "policy.h"
#include "util/error.h"

/*
 * Finds the policy's `image`, fetching it if need be, and fills in `rootfs`, `user` and the rest of
 * `policy->image`. It does nothing if there is none, or the second time. The image stays locked
 * against removal until this process ends.
 */
int plan_open_image(struct policy *policy, const struct workspace *workspace, struct error *error);

/* Looks up NAME or UID, with an optional :GROUP, in the system whose / is `root`. */
int plan_find_account(const struct policy *policy, int root, struct image_account *account,
                      struct error *error);
