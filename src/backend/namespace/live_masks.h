/*
 * Keeps the default masks of a running sandbox true. When the host edits or replaces a masked file,
 * a fresh view is mounted over it. In a live box each step also masks the files that have gained a
 * secret, and frees those that have none left. It may last for days, so none of it is in the arena.
 */
#pragma once

#include "backend/namespace/late.h"

struct live_masks {
    masked_file_list files; /* with neither view nor links */
};

/* While the sandbox is built. Returns -1 and errno. */
int live_masks_start(struct live_masks *self, const struct spec *spec, struct late *late);

struct running_sandbox {
    const struct policy *policy;
    const struct spec *spec;
    int root, namespace;
};

/* Chooses the files afresh. It adds pins and guards to `late`, and mounts no view yet. */
int live_masks_renew(struct live_masks *self, const struct running_sandbox *sandbox,
                     const char *workspace, struct late *late, struct error *error);
/* Mounts a view wherever the step would read something else than it should. */
int live_masks_follow(const struct live_masks *self, const struct running_sandbox *sandbox,
                      struct error *error);
