/*
 * In a user namespace, overlayfs refuses with EXDEV to rename a folder that has a part in a lower
 * layer. This copies such a folder up, so that it lies wholly in the upper layer and can be
 * renamed.
 */
#pragma once

/*
 * The folder keeps its name and content, and becomes another inode. It gives up, with all in place,
 * as soon as `cancel` is readable. Returns -1 and errno: EBUSY if the folder is or holds a mount
 * point. For a process with no more privilege than whoever else writes there.
 */
int copy_up_folder(int parent, const char *name, int cancel);
