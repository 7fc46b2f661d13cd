/*
 * Makes a live box show the host's edits where dropping the kernel's caches is not enough.
 * Overlayfs looks a name up once, and keeps the answer while the name is in use. So a process goes
 * on seeing a file that the host has replaced, and a folder that the box made never gains the
 * host's files. Besides, a staged copy that was applied covers the host's later versions.
 */
#pragma once

#include "box/stage/in_use.h"
#include "box/store.h"

struct host_sync {
    struct box box;
    int root;           /* of the box's mounts */
    string_list roots;  /* the staged folders that it shows, each at the host's path */
    string_list masked; /* files to replace even under a mask, which the caller then mounts again */
    struct in_use in_use;
    bool is_alone; /* no step is running, which might have read an older version */
};

/* Writes nothing. Both calls come after overlays_refresh(), and need no lock. */
bool host_sync_is_due(struct host_sync *sync);
/* While the box's processes are stopped. What it uncovers may leave more to do, once refreshed. */
int host_sync_run(struct host_sync *sync, struct error *error);
