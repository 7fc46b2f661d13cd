/*
 * Makes the scan prompt while a step with direct writes runs. inotify watches the top of each
 * writable folder and its .git, where a running tool may obey a new file at once, and each event
 * leads to a scan of just those. The events also tell who replaced a guarded file: a step cannot
 * rename onto a mount point, so if that is the only event since the mount, the file is the host's.
 */
#pragma once

#include "guard/scan.h"
#include "util/loop.h"

struct root_watch {
    /* The owner sets these. */
    struct scan *scan;
    struct journal *journal;
    /* Mounts again what the host has replaced. Returns -1 if the step must end. */
    int (*remount)(struct root_watch *self);
    /* Calls scan_run(), whose result it passes to root_watch_add(). */
    void (*scan_roots)(struct root_watch *self);

    struct mount_watcher watcher;
    struct loop *loop;
    struct watch events;
    struct timer timer;
    int last_watch;
    bool has_events, is_over;
    struct watched_file *files;
    size_t file_count;
};

/* It begins after a moment, since closing an inotify descriptor would slow a short step. */
void root_watch_start(struct root_watch *self, struct loop *loop);
void root_watch_add(struct root_watch *self, const string_list *folders);
/* Once the step is dead. The scan may still ask who replaced a file. */
void root_watch_stop(struct root_watch *self);
