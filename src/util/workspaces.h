/*
 * Remembers which folder each workspace was, so that `sbx box prune` can tell one that was deleted
 * from one that was moved, or whose disk is not mounted. A record is workspaces/1/HASH in the state
 * folder, where HASH is the SHA-256 of the path, as in the names of what is stored for it.
 */
#pragma once

#include "util/arena.h"

#include <stdint.h>

/* What a rename leaves as it is. `born` is in nanoseconds, and 0 where the disk does not say. */
struct folder_identity {
    uint64_t inode;
    int64_t born;
};

/* A record has this, and then the path. */
struct workspace_place {
    struct folder_identity folder, mount;
    uint64_t disk;         /* the file system's id */
    uint32_t mount_length; /* of the start of the path that names the mount */
    uint16_t is_local, is_in_memory;
};

enum fate {
    FATE_PRESENT,
    FATE_DELETED,
    FATE_MOVED,
    FATE_AWAY,    /* its disk is not mounted, or cannot be searched */
    FATE_UNKNOWN, /* it is missing, and has no record */
};

struct known_workspace {
    const char *path;
    struct workspace_place place;
    enum fate fate;
    const char *found_at; /* if it was moved */
};

typedef LIST(struct known_workspace) workspace_list;

const char *workspace_record_path(const char *workspace);
/*
 * Writes the record, and keeps a shared lock on it until this process ends or calls again. Call it
 * before anything is stored for the workspace. A failure leaves the workspace with no record.
 */
void workspace_remember(const char *workspace);
/* The paths in all records. */
string_list workspaces_remembered(void);
/* Not for one that is behind a folder which cannot be entered. */
bool workspace_is_missing(const char *workspace);
/* Fills in all but `path`. If any seems deleted, this searches the local disks for it. */
void workspaces_judge(workspace_list *workspaces);
/* The record's exclusive lock, or -1 and errno: EWOULDBLOCK while a step has the workspace. */
int workspace_claim(const char *workspace);
