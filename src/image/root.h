/*
 * Makes an image's root from its layers. They are applied to a tree in memory, where links are
 * followed as if the image were /. Only then is the result written, each name once and into a
 * folder that was just made, so nothing on disk is ever followed.
 */
#pragma once

#include "image/layer.h"
#include "util/buffer.h"

enum {
    MOST_DEPTH = 128,
};

struct root {
    struct node *top;
    void *index; /* of all nodes, by folder and name */
    struct allowance left;
    uint64_t steps_left, last_id;
    unsigned layer_count;
};

#define ROOT(name, allowance) \
    __attribute__((cleanup(root_free))) struct root name = root_new(allowance)
struct root root_new(struct allowance allowance);
void root_free(struct root *root);

/* Applies the next layer's `entries`, which must last as long as the root. No I/O. */
int root_apply(struct root *root, const char *table, size_t length, struct error *error);

/*
 * Makes `root` and `owners` in an image's folder, and gives the bytes in its files. `layers` has
 * the folder of each layer that was applied. `owners` is "UID GID MODE PATH" and a NUL for each
 * image_owner, with the mode in octal.
 */
int root_write(struct root *root, const int *layers, int folder, uint64_t *size,
               struct error *error);
