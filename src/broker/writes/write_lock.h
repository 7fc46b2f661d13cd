/*
 * Steps that share a workspace have a broker each. If two wrote at once, one could rename a folder
 * after the other had judged a path in it. So a broker holds this lock from looking a path up until
 * the write is made.
 *
 * It is one byte of an empty file in the state folder, which no step sees. The workspace's path
 * chooses the byte. The kernel drops such a lock with its process, and gives none to a fork.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

struct write_lock {
    int file; /* -1 where the state folder cannot be written */
    off_t byte;
    uint64_t busy_since_ms; /* or 0 */
    bool has_named_holder;
};

struct write_lock write_lock_open(const char *workspace);
/* Gives up soon, since the holder may be stopped, and a supervisor has limits and signals to serve.
 */
bool write_lock_take(struct write_lock *lock);
void write_lock_release(const struct write_lock *lock);
