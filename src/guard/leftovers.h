/*
 * Lists the leftovers: the files that steps left in their private folders, such as /tmp and the
 * home folder, which are about to be destroyed. No process of a step may be alive, so nothing
 * changes during the walk. No link is followed.
 */
#pragma once

#include "util/arena.h"

#include <limits.h>
#include <stdint.h>
#include <sys/stat.h>

struct private_folder {
    const char *stored; /* where it really is, from `struct leftovers`' `base` */
    const char *path;   /* as the step saw it */
    const char *host;   /* the folder whose files may have been copied into it, or NULL */
    bool is_layer;      /* the upper layer of an overlay */
};

typedef LIST(struct private_folder) private_folder_list;

/* A file, a link or a folder. Times are in nanoseconds. */
struct leftover {
    const struct private_folder *folder;
    struct leftover *parent; /* NULL for the private folder itself */
    const char *name;
    uint64_t inode, size, bytes; /* `bytes` leaves out the holes */
    int64_t born, modified, changed;
    mode_t mode;
    bool has_hard_links;
    bool is_hidden;    /* it lies in a layer, or at or under a dot name at the folder's top */
    bool has_original; /* a host file has the same name, size and modification time */
    enum {
        LEFTOVER_DISCARDED,
        LEFTOVER_KEPT,  /* in case it was moved */
        LEFTOVER_MOVED, /* kept, and the user is told */
    } fate;
};

struct leftovers {
    int base;
    int64_t began;                 /* when steps could first write there */
    uint64_t first_inode;          /* in the private tmpfs, sbx made all lower ones; else 0 */
    LIST(struct leftover *) files; /* with links and empty folders; the shallowest first */
    uint64_t bytes;
    int problem; /* the errno of a folder that could not be read, or 0 */
};

/* Fills `files`, `bytes` and `problem`. It may make a step's unreadable files readable. */
void leftovers_list(struct leftovers *self, const private_folder_list *folders);

/* These return `path`, or NULL and ENAMETOOLONG. The first starts at `base`. */
const char *leftover_stored_path(const struct leftover *file, char path[PATH_MAX]);
const char *leftover_path(const struct leftover *file, char path[PATH_MAX]);

/* Examines a name without following it. A birth time that is not recorded is 0. */
int file_examine(int dir, const char *name, struct statx *status);

static inline int64_t nanoseconds(struct statx_timestamp time)
{
    const int64_t most = INT64_MAX / 2 / 1000000000; /* a step can set any date */
    int64_t seconds = time.tv_sec > most ? most : time.tv_sec < -most ? -most : time.tv_sec;

    return seconds * 1000000000 + time.tv_nsec;
}

/*
 * Where leftovers are kept, and for how long. Each step gets a folder, with each file at the path
 * that it had inside. Steps that moved files are under moved/1/ in the state folder, and the others
 * under leftovers/1/, so that caches never push out an only copy. 1 is the version.
 */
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
/* For a verb that removes many boxes: from here on, this process's saves count as one step's. */
void retention_join_saves(void);
/* In a host folder, for when the state folder has no room. The user must remove it. */
const char *retention_save_in(const struct leftovers *leftovers, const char *parent);
