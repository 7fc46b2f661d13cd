/* When steps could write to a folder. It holds across overlapping steps and killed ones. */
#pragma once

#include <stdbool.h>
#include <time.h>

/* Returns a descriptor to keep open while the step runs, or -1. */
int writers_enter(const char *folder);
void writers_leave(int fd);
/* Whether a step could write to this folder, or to one above it, at any moment from `since` on. */
bool writers_seen_since(const char *folder, struct timespec since);
