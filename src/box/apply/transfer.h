/* One path's passage to the host, whole or not at all. No link is followed. */
#pragma once

#include "box/deputy.h"
#include "box/stage/entry.h"

/* Each fails, with the code EBUSY, if the host has changed the path since it was compared. */

/* Only looks. To this one, a deletion is a change too. */
int transfer_check(const struct entry *entry, struct error *error);
/*
 * Puts the staged file, link or empty folder in place, or gives the host's folder its mode. A file
 * takes over the ACL, group and attributes of the one that it replaces.
 */
int transfer_put(const struct entry *entry, const struct deputy *deputy, struct error *error);
/*
 * The same for a file that only the top layer of an idle box has, by a rename, which takes no room.
 * Returns -1 and errno, EXDEV if the host's folder is on another disk.
 */
int transfer_move(const struct entry *entry, const struct deputy *deputy);
/* Removes the host's file, link or empty folder. */
int transfer_remove(const struct entry *entry, struct error *error);

/* Makes one side's file, link or empty folder under a new name. Returns -1 and errno. */
int transfer_copy(const struct entry *entry, enum side side, int dir, const char *name);
/* Copies the host's file or link to a path in the state folder. */
int transfer_save(const struct entry *entry, const char *path, struct error *error);
/* Removes what a transfer that was cut short left beside a host path. */
void transfer_remove_temp(const char *path);
