/* Writes a box's image as an OCI layout within a tar. */
#pragma once

#include "box/export/tree.h"

struct oci_source {
    struct image image; /* `id` is NULL for a `rootfs`, which has only `root` */
    /* Empty files, for a layer whose digest must be known before it is added. */
    int spare_for_root, spare_for_changes;
};

/*
 * The layout's paths begin with `prefix`. With no `changes` it is the image itself, with the same
 * id. Otherwise those `layers` make one more, and the image gets the tag `name`.
 */
int oci_write(struct tar *tar, const char *prefix, const struct oci_source *source,
              const struct tree_export *changes, const string_list *layers, const char *name,
              struct error *error);
