/*
 * Measures the space that a box takes, with no privilege: its folder, the frozen layers that no
 * other box has, and the deleted files that its processes keep open. It counts blocks, each inode
 * once and as at least 4 KiB. A child does the work, in time that grows with the number of files.
 */
#pragma once

#include "box/store.h"
#include "util/process_list.h"

#include <sys/types.h>

struct disk_use {
    uint64_t bytes; /* in all. Never 0 once it has been measured. */
    /* Frozen layers do not change, so they are read again only when the box has other ones. */
    uint64_t frozen_bytes, frozen_digest;
    uint64_t cost_ms; /* CPU time, for all but those */
};

/* What a live box has outside its folder. */
struct live_files {
    const struct process_list *processes;
    int proc;
    int mount_namespace;      /* or -1 */
    const char *private_root; /* or NULL */
};

struct disk_count {
    pid_t child; /* 0 when none is at work */
    int answer;  /* readable once it is done */
};

/* These two return -1 and errno. `live` may be NULL. The box need not be locked. */
int disk_count_begin(struct disk_count *count, const struct box *box, const struct disk_use *before,
                     const struct live_files *live);
/* Waits for the child, and closes `answer`. */
int disk_count_end(struct disk_count *count, struct disk_use *use);
