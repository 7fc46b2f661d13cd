/*
 * System V IPC objects of a sandbox that has no IPC namespace. They are the host's, made under
 * random keys, and recorded beside the private root: so a step's keys are its own, the steps of a
 * box share them, and they can be removed after sbx was killed. `base` is the root's parent folder.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

enum ipc_kind {
    IPC_MEMORY,
    IPC_SEMAPHORES,
    IPC_QUEUE,
};

/* As shmget(), semget() or msgget(). Returns an id, or -1 and errno. */
int ipc_objects_get(int base, uid_t owner, enum ipc_kind kind, key_t key, size_t size, int flags);
bool ipc_objects_have(int base, enum ipc_kind kind, int id);
/* This one takes the path of `base`. */
void ipc_objects_remove(const char *path);
