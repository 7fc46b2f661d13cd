/* For `sbx box cp` in a box with no mounts: finds its files as a step's broker would. */
#pragma once

#include "box/copy/cp.h"

/* As `find` of struct copy_request. `context` is the box's spec. */
int box_files_find(const void *context, const char *path, bool follows, struct box_place *place);
