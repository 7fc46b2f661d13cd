/* Git's binary patch, which carries any bytes as printable text: deflated, and then in base 85. */
#pragma once

#include "box/apply/changes.h"

enum {
    /* Both versions are read into memory, and git takes no patch of a gigabyte. */
    BINARY_MOST_BYTES = 512 << 20,
};

/* Prints what follows the modes in the header of a change to a file or link of an image. */
int binary_patch_print(const struct changes *changes, const struct entry *entry,
                       const struct blend *blend, struct error *error);
