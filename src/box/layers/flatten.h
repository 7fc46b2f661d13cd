/* Lays overlay layers on each other, so that one folder shows what they showed together. */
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
