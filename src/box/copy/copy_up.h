/* Makes a folder of an overlay lie wholly in the upper layer, where alone it can be renamed. */
#pragma once

/*
 * The folder keeps its name and content, and becomes another inode. It gives up, with all in place,
 * as soon as `cancel` is readable. Returns -1 and errno: EBUSY if the folder is or holds a mount
 * point. For a process with no more privilege than whoever else writes there.
 */
int copy_up_folder(int parent, const char *name, int cancel);
