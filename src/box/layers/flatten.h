/*
 * Merges overlayfs layers into one that shows what they showed together, obeying their whiteouts
 * and opaque folders. It keeps a box with many snapshots within the layers that one mount can take,
 * and makes the snapshot of a live box, whose top layer is mounted and cannot be frozen.
 */
#pragma once

#include "util/arena.h"

/* `from` may be missing, and so may `to`. Nothing may write to either meanwhile. */
struct layer_merge {
    const char *from, *to;
};

typedef LIST(struct layer_merge) layer_merge_list;

enum flatten_method {
    FLATTEN_LINK, /* for files that never change again */
    FLATTEN_COPY,
};

/* In order, so the lowest layer comes first. Any depth, and any modes. */
int flatten_layers(const layer_merge_list *merges, enum flatten_method method, struct error *error);
