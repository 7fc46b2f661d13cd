/* Writes a part of a box's layers into a tar, without secrets and without what sbx put there. */
#pragma once

#include "box/export/credentials.h"
#include "box/image/own_files.h"
#include "box/stage/merge_base.h"
#include "image/archive.h"
#include "image/image.h"
#include "util/subids.h"

enum tree_form {
    /* A deletion is a character device. A folder that follows one of its name hides those below. */
    TREE_OF_BOX,
    TREE_OF_IMAGE, /* an OCI layer, with its whiteouts */
    TREE_WHOLE,    /* the same of a `rootfs` folder, which is written as it is */
};

struct tree_export {
    struct tar *tar;
    const char *prefix; /* of each path: "", or it ends with a slash */
    enum tree_form form;
    enum layer_part part;
    own_file_list own;
    image_owner_list owners;
    struct subids ids;     /* of separate users, whose files have their real owners; or zeroed */
    string_list granted;   /* copies of the host's files, by their path in the part */
    string_list stand_ins; /* likewise, the links that a box with no mounts has while it is live */
    json_t *said;          /* the files that the user was told of, as keys */
    /* Of a stage: its layer's bases, and as keys the paths at which an export covers the host. */
    const struct merge_bases *bases;
    json_t *covered;
};

/* It closes `root`, which may be NULL after a failure. */
int tree_export(const struct tree_export *self, const struct entry *root, struct error *error);
/* Whether that path of the stage, or a folder above it, is among the keys. */
bool tree_covers(const json_t *covered, const char *path);
/* Adds a file of sbx's own to an export. */
int export_add_file(struct tar *tar, const char *path, const void *bytes, size_t size,
                    struct error *error);
