/* Whole folders that a step has written: of any depth and any modes, with no link followed. */
#pragma once

/* Removes a name and all beneath it. One that is missing is no error. Returns -1 and errno. */
int tree_remove(int dir, const char *name);
