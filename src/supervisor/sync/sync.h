/*
 * Keeps files on the host and a sandbox's copies of them alike: single files that are granted
 * writable, and the seeds and logins of a coding agent's state folder. They are copies because a
 * file that is bind-mounted cannot be replaced by a rename, which is how most programs save.
 */
#pragma once

#include "plan/spec.h"
#include "supervisor/outcome.h"
#include "util/buffer.h"
#include "util/loop.h"

/* A zeroed one has not started. */
struct file_sync {
    const struct spec *spec;
    struct loop *loop;
    pid_t init, process; /* the second syncs granted files; 0 if there are none */
    struct watch process_end;
    struct timer logins;
    struct buffer refreshes; /* those still to be saved, oldest first: three strings each */
};

/* Before a sandbox starts, and once its state folders exist: copies seeds and logins in. */
int file_sync_seed(const struct spec *spec, struct error *error);
/* Once it is built, with its root folder and mount namespace. Kills init if saving has to stop. */
int file_sync_start(struct file_sync *self, struct loop *loop, const struct spec *spec, pid_t init,
                    int root, int mount_namespace, struct error *error);
/* Once its processes are gone. Says what was not saved, and fails the outcome if that is lost. */
void file_sync_end(struct file_sync *self, const struct spec *spec, struct outcome *outcome);
