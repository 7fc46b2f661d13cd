/*
 * `sbx box cp`: copies a file or a folder between the host and a box, as `cp -r` would. A step may
 * be changing either tree meanwhile, so no link within one is followed or written through.
 */
#pragma once

#include "util/arena.h"

#include <stdint.h>
#include <sys/stat.h>

enum {
    DISK_LEAST_BYTES = 4096, /* an empty file takes no block, but inodes run out too */
};

/* What a file or a folder takes of a box's disk quota. */
static inline uint64_t file_space(const struct stat *status)
{
    const uint64_t bytes = (uint64_t)status->st_blocks * 512;

    return bytes > DISK_LEAST_BYTES ? bytes : DISK_LEAST_BYTES;
}

/* Where a path of a box with no mounts really is. Nothing need be there. */
struct box_place {
    int folder; /* the finder's caller closes it */
    const char *name, *inside;
    bool is_mount_point, is_hidden, is_writable;
    bool is_plain; /* all that lies beneath it is in that real folder, and as writable */
};

struct copy_request {
    int root; /* of the box's mounts */
    /* For a box with no mounts, or NULL. Returns -1 and errno. */
    int (*find)(const void *context, const char *path, bool follows, struct box_place *place);
    const void *context;
    uid_t uid; /* the box's user */
    gid_t gid;
    bool is_root_of_users; /* the process has joined separate users, and keeps its capabilities */
    bool inward;
    uint64_t *room;            /* inward: what is left of the box's disk quota; or NULL */
    const int *open_file;      /* outward: a file to copy, which `from` only names; or NULL */
    const char *from, *to;     /* absolute, as typed: a final "/" or "/." has its meaning */
    const string_list *unsafe; /* host folders that a step can write, beside those on record */
};

/* Returns 0, or EXIT_NO if it left out what cannot be read or is no file, and said so, or -1. */
int box_copy(const struct copy_request *request, struct error *error);
