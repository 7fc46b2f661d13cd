/*
 * With direct writes, a mount cannot stop a step from creating a guarded file that did not exist.
 * The scan finds such files, while the step runs and after it. It compares an inventory with the
 * one in the baseline, asks the classifier about each new or changed item, and holds what it
 * refuses.
 */
#pragma once

#include "guard/inventory.h"
#include "guard/journal.h"

#include <stdint.h>

enum {
    SCAN_MOST_OPEN_FILES = 32,
};

/* Who can have written the file that took a mounted one's place. */
enum replacement_origin {
    REPLACED_BY_HOST,       /* only the host */
    REPLACED_AND_REMOUNTED, /* the step too, but it cannot any more */
    REPLACED_AND_OPEN,
};

/* Whatever watches the mounted files while the step runs. */
struct mount_watcher {
    enum replacement_origin (*origin_of)(struct mount_watcher *self, const char *path);
    const struct journal *journal; /* for the items that the scan changes in the baseline */
};

struct scan {
    struct baseline *baseline;
    const char *workspace;
    struct mount_watcher *watcher; /* or NULL */
    string_list held;              /* as they are shown. The caller may empty it */
    bool holds_all_meanwhile;      /* not only immediate items, since no end is in sight */
    bool must_repeat;              /* the last scan left a file that was still being written */

    /* For a step whose sbx was killed: when it last ran, in nanoseconds. Otherwise 0. */
    int64_t died;
    bool only_warns;

    /* The rest is the scan's own, and outside the arena. */
    void *passed; /* a tsearch() tree of the items that were let through meanwhile */
    size_t passed_count;
    uint64_t waits_since_ms;
    bool has_held, has_advised;
    struct open_file {
        char *path, *why;
        int fd;
        struct timespec changed;
    } open_files[SCAN_MOST_OPEN_FILES]; /* held while a process was writing to them */
    size_t open_count;
};

struct scan scan_new(struct baseline *baseline);
/* Adds to the baseline what stands at the guarded names. Before the step runs. */
void scan_begin(struct scan *scan);
/* With a scope that follows INVENTORY_BASELINE. Returns the inventory's `folders`. */
string_list scan_run(struct scan *scan, enum inventory_scope scope);
/* 1 if some process has a file open for writing, 0 if none has, and -1 if there is no telling. */
int scan_find_writer(const char *path);
