/* Measures what a step keeps in its private root, which has no file system of its own to ask. */
#pragma once

#include <stdint.h>

/* The last file that sbx makes before the step starts. What has a later time is the step's. */
#define BUILT_MARKER "built"

struct private_space {
    uint64_t bytes, files;
};

/* `base` is HANDLE_PRIVATE_TMPFS. A tree that is too deep to measure counts as a petabyte. */
struct private_space private_space_measure(int base);
