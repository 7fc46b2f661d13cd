/*
 * A box remembers the image that it runs on, in its note "image". Otherwise a step that does not
 * repeat --rootfs would run the host's programs, and its user would take them for the image's.
 */
#pragma once

#include "box/store.h"
#include "policy.h"

/* Both take a locked box. */

/* Records the image of a box that has none, and refuses another than the one that it has. */
int box_keep_image(struct box *box, const char *image, struct error *error);
/* Gives a policy that says nothing of an image that of the box, if it has one. */
int box_recall_image(struct box *box, struct policy *policy, struct error *error);
