/*
 * Each checked step has a broker of its own. If two wrote in one tree at once, one could rename a
 * folder after the other had judged a path in it. So a broker holds this lock from looking a path
 * up until the write is made.
 *
 * It is a set of fcntl() locks on an empty file in the state folder, which no step sees. A hash of
 * its path gives each folder one byte. A step locks those of its writable trees exclusively, and
 * those of the folders above them shared. So two steps exclude each other just if a tree of one is,
 * or lies within, a tree of the other. The kernel drops such locks with their process.
 */
#pragma once

#include "plan/spec.h"

#include <fcntl.h>

struct write_lock {
    int file;
    LIST(struct flock) bytes;
    uint64_t busy_since_ms; /* or 0 */
    bool has_named_holder, has_reported_failure;
};

/* For the host's trees that `spec` lets a step write. Fails if the file cannot be used for locks.
 */
int write_lock_open(struct write_lock *lock, const struct spec *spec, struct error *error);
/*
 * Returns 0, an errno value, or WRITE_LOCKED_OUT. It waits only briefly, since the holder may be
 * stopped, and this process has limits and signals to serve.
 */
int write_lock_take(struct write_lock *lock);
void write_lock_release(const struct write_lock *lock);
