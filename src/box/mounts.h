/* The file system of a box: its spec, and the folders on disk that the spec names. */
#pragma once

#include "box/store.h"
#include "plan/spec.h"

/* As plan_build(), for a box that is locked and not live. It saves a box that is new. */
int box_prepare_mounts(struct box *box, const struct policy *policy,
                       const struct workspace *workspace, struct spec *spec, struct error *error);

/* Whether the file system of a folder under the state folder can hold an overlay's upper layer. */
int box_check_disk(const char *folder, struct error *error);
