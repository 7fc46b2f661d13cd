/*
 * Keeps the files that a step moved into a private folder. Across mounts a move is a copy and a
 * removal, so the only copy would go with the folder. Refusing the rename is no help, since
 * programs then copy. So the folders are searched before they are destroyed.
 */
#pragma once

#include "guard/leftovers.h"

#include <jansson.h>

/* Where a step could have moved files from. */
struct move_sources {
    string_list folders; /* the host's */
    bool has_others;     /* a stage, a box's own folders or a file granted by itself */
    uint64_t disk_limit; /* the step's, or 0. Only files that were likely moved may exceed it */
};

/*
 * For a sandbox's private folders, once its processes are dead. Tells the user of a move, or of a
 * file that it discards from `home`. Gives the members `kept` and `discarded` of --result, unless
 * there are no leftovers. Fails if moved files are lost.
 */
int moves_keep(struct leftovers *leftovers, const struct move_sources *sources, const char *home,
               json_t **report, struct error *error);

/*
 * For a box's own folders, which the user is about to delete. It keeps the files that came with
 * their dates and that `workspace` lacks, and fails if it cannot. Of the others it keeps a bounded
 * number, and no cache.
 */
int moves_keep_from_box(struct leftovers *leftovers, const char *workspace, struct error *error);
