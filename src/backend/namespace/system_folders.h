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

#include "plan/spec.h"

typedef LIST(int) fd_list;

/* Before init is cloned, since only root outside a user namespace can idmap the host's mounts. */
void system_folders_prepare(const struct spec *spec);
/* The descriptors of those mounts, which init must keep. */
const fd_list *system_folders_descriptors(void);
/* In the supervisor once init has them, and in init once it has built the root. */
void system_folders_close(void);

/* In init, as soon as any mount is attached beneath `root`. Returns -1 and errno. */
int system_folder_cover(const struct spec *spec, const struct mount *mount, int root, int store);
