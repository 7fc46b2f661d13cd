/* Where in the cgroup v2 tree this user may make a step's cgroup. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

enum controller {
    CONTROLLER_MEMORY = 1,
    CONTROLLER_PIDS = 2,
    CONTROLLER_CPU = 4,
};

struct cgroup_place {
    const char *folder;
    const char *own;      /* the caller's cgroup */
    unsigned controllers; /* that a child of `folder` gets */
};

/*
 * Finds the place with the most of the `wanted` controllers. Failing that, it asks systemd for a
 * scope, which moves this process. `client` is 0, or a process that must be able to move to
 * the place, and so goes into the scope too. Returns false if there is none at all.
 */
bool cgroup_find_place(unsigned wanted, pid_t client, struct cgroup_place *place);
