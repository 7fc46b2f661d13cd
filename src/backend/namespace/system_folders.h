/*
 * The system folders, for a step that runs as the real root. Root needs no capability to read its
 * own private files, so the step gets these folders with the rights that any other user has there.
 * Each is covered by the first of these that its file system allows:
 *
 * - an idmapped mount under which root's files have no owner;
 * - a read-only overlay that an unprivileged id has mounted. overlayfs checks each access against
 *   its mounter too. This serves a container whose root is itself an overlay;
 * - a stand-in on each private entry, and the same choice again for each folder inside.
 *
 * /proc/sys gets the last. Of /sys, only a few folders are shown.
 */
#pragma once

#include "backend/namespace/root.h"

/* Before init is cloned, since only root outside a user namespace can idmap the host's mounts. */
void system_folders_open(struct root_layout *layout);
/* Likewise. Root's store has the image, and the workspace's owner gets its files as their own. */
void image_open_idmapped(struct root_layout *layout);
/* In init, as soon as any mount is attached beneath the root. Returns -1 and errno. */
int system_folder_cover(const struct root_layout *layout, const struct mount *mount);
