/*
 * A box is a named sandbox whose files outlast a step. It is stored in boxes/1/WORKSPACE/NAME under
 * the state folder, where 1 is the layout's version and WORKSPACE a hash of the workspace's path.
 *
 *   NAME/box.json   top, the id of the writable layer; layers and with_files, as in struct stack;
 *                   snapshots, each with the last two
 *   NAME/profile    the options that `sbx box create` was given (created.h)
 *   NAME/top/       the writable layer (layers/layers.h)
 *   NAME/tmp/, NAME/var-tmp/
 *   NAME/root-N     a link to staged folder N; 0 is the workspace
 *   NAME/guards/    each set of guards that a step had, for apply
 *   NAME/work/, NAME/empty/   for overlayfs
 *   .layers/ID/     a frozen layer, shared by snapshots and forks
 *
 * A layer has home/, files/N/, system/ (changes to an image), notes/ (sbx's metadata),
 * originals/ (stage/originals.h), and git's configuration as it was given (given/) and as steps
 * left it (git/).
 */
#pragma once

#include "util/arena.h"
#include "util/buffer.h"

#include <jansson.h>

#define BOX_DEFAULT "default"
#define BOX_OF_MCP "mcp"
#define BOX_RECORD "box.json"
#define BOX_PROFILE "profile"

struct box {
    const char *name, *workspace;
    const char *folder; /* resolved. Its parent holds the workspace's other boxes. */
    bool staged;
    json_t *record; /* box.json. A module keeps its own members there, and calls box_save(). */
    int lock;       /* -1 when unlocked */
};

/* For the name of a box or of a snapshot; `what` says which. */
int box_check_name(const char *what, const char *name, struct error *error);

/* Where a box is or would be. The name has passed that check. */
const char *box_folder(const char *workspace, const char *name);

/*
 * Waits for the box's lock, and reads its record. No step starts in a box, and no other verb works
 * on it, while the lock is held. A box that is missing is an error with the code ENOENT.
 */
int box_open(const char *workspace, const char *name, struct box *box, struct error *error);
/*
 * The same, but one that is missing is begun, and `record` then has no "created". It exists for
 * others only from the first box_save().
 */
int box_open_or_begin(const char *workspace, const char *name, struct box *box,
                      struct error *error);
bool box_is_new(const struct box *box);
void box_unlock(struct box *box);
/* Replaces box.json, whole or not at all. */
int box_save(struct box *box, struct error *error);
/* Of a box that is locked and not live. Its name is free at once, even if this is cut short. */
int box_remove(struct box *box, struct error *error);

/* For the files in a box's folder. Reading gives 1, or 0 if the file is missing, or -1. */
int box_file_read(const char *path, struct buffer *text, struct error *error);
int box_file_write(const char *path, const struct buffer *text, struct error *error);

typedef LIST(struct box) box_list;

/* The boxes of a workspace, or of all if it is NULL, unlocked. Says which cannot be read. */
box_list box_all(const char *workspace);
