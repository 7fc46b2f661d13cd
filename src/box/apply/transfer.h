/*
 * Writes one staged path to the host atomically: as ENTRY_TEMP_NAME, which is then renamed. No link
 * is followed. A call fails with the code EBUSY if the host has changed the path since the
 * comparison.
 */
#pragma once

#include "box/stage/entry.h"

struct blend;

/*
 * Starts the apply helper, which gives new files the ACL and group of those that they replace. Call
 * it before entry_ignore_modes(), in whose user namespace no other user or group can be named.
 */
int transfer_begin(struct error *error);
void transfer_end(void);

/* Writes nothing. Unlike the others, it also fails if the host has deleted the path. */
int transfer_check(const struct entry *entry, struct error *error);
/*
 * Puts the staged file, link or empty folder in place, or gives the host's folder its mode. A
 * `blend` that is not NULL stands in for the staged file.
 */
int transfer_put(const struct entry *entry, const struct blend *blend, struct error *error);
/*
 * The same for a file that only the top layer of an idle box has, by a rename, which takes no room.
 * Returns -1 and errno, EXDEV if the host's folder is on another disk.
 */
int transfer_move(const struct entry *entry);
/* Removes the host's file, link or empty folder. */
int transfer_remove(const struct entry *entry, struct error *error);

/* Copies one side's file, link or empty folder to a new name. Returns -1 and errno. */
int transfer_copy(const struct entry *entry, enum side side, int dir, const char *name);
/* Copies the host's file or link to a path in the state folder. */
int transfer_save(const struct entry *entry, const char *path, struct error *error);
/* Removes the temporary file that an interrupted transfer left beside a host path. */
void transfer_remove_temp(const char *path);
