/*
 * A box remembers the image that it runs on, in its note "image". Otherwise a step that does not
 * repeat --rootfs would run the host's programs, and its user would take them for the image's.
 */
#pragma once

#include "box/store.h"
#include "plan/spec.h"
#include "policy.h"

/* Both take a locked box. */

/* Gives a policy that says nothing of an image that of the box, if it has one. */
int box_recall_image(struct box *box, struct policy *policy, struct error *error);

/* The file system of a box: its spec, and the folders on disk that the spec names. */

/* As plan_build(), for a box that is locked and not live. It saves a box that is new. */
int box_prepare_mounts(struct box *box, const struct policy *policy,
                       const struct workspace *workspace, struct plan_inputs inputs,
                       struct spec *spec, struct error *error);

/* Whether the file system of a folder under the state folder can hold an overlay's upper layer. */
int box_check_disk(const char *folder, struct error *error);
