/*
 * Where leftovers are kept, and for how long. Each step gets a folder, with each file at the path
 * that it had inside. Steps that moved files are under moved/1/ in the state folder, and the others
 * under leftovers/1/, so that caches never push out an only copy. 1 is the version.
 */
#pragma once

#include "guard/leftovers.h"

enum {
    RETENTION_DAYS = 7,
    RETENTION_FILE_OVERHEAD = 4096, /* the bytes that a file takes beyond its content, roughly */
};

/* On the state folder's disk. UINT64_MAX if it does not tell. */
uint64_t retention_free_bytes(void);

/*
 * Each copies the files whose fate is to be kept to a new folder, and returns its path. On failure
 * it leaves nothing, and returns NULL and errno.
 */

/* In the state folder, from which it then drops the steps that are too old or too many. */
const char *retention_save(const struct leftovers *leftovers, bool has_moved);
/* In a host folder, for when the state folder has no room. The user must remove it. */
const char *retention_save_in(const struct leftovers *leftovers, const char *parent);
