/* `sbx box export`. manifest.h has the format. */
#pragma once

#include "box/store.h"

/*
 * Of a locked box, whose processes are held still meanwhile. `path` is absolute, and is replaced
 * whole or not at all. With `as_image` the file is an OCI archive.
 */
int box_export(struct box *box, const char *path, bool as_image, struct error *error);
