/* Makes the stage show the host's version of a path again. The box is locked, and not live. */
#pragma once

#include "box/entry.h"

/* Whether that takes no more than removing it from the top layer. */
bool restore_is_removal(const struct entry *entry);
/* The reverse, for a name that no layer has: stages its deletion. Returns -1 and errno. */
int restore_whiteout(const struct entry *entry);
/* Gives a staged folder the mode of the host's. Returns -1 and errno. */
int restore_mode(const struct entry *entry);
/* Returns 1 if that settles all beneath it too, 0 if not, or -1 and errno. */
int restore_entry(const struct entry *entry);
