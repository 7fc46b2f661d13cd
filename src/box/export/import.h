/*
 * `sbx box import`. The box is built in imports/1/ of the state folder, and gets its name in one
 * rename. All that sbx believes of a box is made anew here: the ids of its layers, what it stages,
 * its guards, its image's id and its options. From the file come only files, the labels and order
 * of the layers, and the claims of notes.h.
 */
#pragma once

#include "box/export/manifest.h"
#include "image/image.h"
#include "plan/workspace.h"

struct import {
    const char *folder;
    int lock;
    struct manifest manifest;
    struct image image;    /* `id` is NULL until it is in the store */
    bool has_added_image;  /* which the store lacked */
    const char *workspace; /* and `name`: where the box is to be, once that is known */
    const char *name;
};

/* Whatever these return, call import_end(). `self` must last until then. */
int import_unpack(struct import *self, const char *path, const struct workspace *workspace,
                  struct error *error);
/* The guards are those of `policy`. `record` is as for box_begin_new(). */
int import_finish(struct import *self, const char *name, const struct workspace *workspace,
                  const struct policy *policy, const char *record, struct error *error);
/* Removes what is not part of a finished box. If this process is killed, a helper does. */
void import_end(struct import *self);
