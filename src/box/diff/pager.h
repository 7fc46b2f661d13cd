/* Sends standard output through $PAGER, or less, if it is a terminal. */
#pragma once

#include "util/error.h"

/*
 * Call it before this process takes a lock, a namespace or a filter, which the pager would share.
 * The pager is run only once there is something to show.
 */
int pager_begin(struct error *error);
/* Waits until the user has left the pager, and gives standard output back. */
int pager_end(struct error *error);
/* Whether standard output reaches a terminal, by itself or through the pager. */
bool output_is_for_terminal(void);
