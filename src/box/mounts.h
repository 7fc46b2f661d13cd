/*
 * Prepares a box's mounts before it goes live: builds its spec, and makes the folders on disk that
 * the spec names, which are the upper and work folders of each overlay, its home and its /tmp.
 */
#pragma once

#include "box/store.h"
#include "plan/spec.h"

/*
 * Gives a policy that names no image the one that a box has run on. Otherwise a step without
 * --rootfs would run the host's programs, and its user would take them for the image's. `name` may
 * be NULL, or a box not yet made.
 */
int box_recall_image(const char *name, const struct workspace *workspace, struct policy *policy,
                     struct error *error);

/* The folder of a locked box's image, or NULL if it has none. */
int box_image_root(struct box *box, const char **root, struct error *error);
/* Whether its files have the owners of `separate-users`. */
bool box_has_separate_users(const struct box *box);

/* As plan_build(), for a box that is locked and not live. It saves a box that is new. */
int box_prepare_mounts(struct box *box, const struct policy *policy,
                       const struct workspace *workspace, struct plan_inputs inputs,
                       struct spec *spec, struct error *error);

/*
 * A single file that is granted is a copy inside, which must not outlast its grant. This records
 * the spec's, and gives it those of the last record as `stale_copies`.
 */
int box_record_granted_files(const struct box *box, struct spec *spec, struct error *error);

/* Whether the file system of a folder under the state folder can hold an overlay's upper layer. */
int box_check_disk(const char *folder, struct error *error);

/* Empty files in a box's folder, by which `sbx box prune` knows whether it needs its workspace. */
#define RAN_WITH_WORKSPACE "with-workspace-1"
#define RAN_WITHOUT_WORKSPACE "without-workspace-1"
