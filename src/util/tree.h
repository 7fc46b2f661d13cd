/* `rm -r` for a tree that a step wrote: of any depth and any modes. It follows no link. */
#pragma once

/*
 * Removes a name and all beneath it, and in the state folder the files of subordinate ids too. One
 * that is missing is no error. Returns -1 and errno.
 */
int tree_remove(int dir, const char *name);
