/*
 * A step's cgroup (v2), by which the kernel enforces its memory, processes and cores, and counts
 * its CPU time. It is made wherever the user may write in the tree, if need be in a scope from
 * systemd. The limits are on an outer cgroup and the step is in an inner one, so that not even a
 * step that mounts its own cgroup can reach them.
 */
#pragma once

#include "policy.h"

#include <sys/types.h>

struct cgroup {
    char *path; /* of the outer; NULL if there is none */
    int outer, inner;
    bool enforces[LIMIT_KINDS];
};

/*
 * Makes one if it can enforce any of `limits` (0: not wanted), and moves `executor` into it unless
 * that is 0. Having none is no error.
 */
void cgroup_create(const uint64_t limits[LIMIT_KINDS], pid_t executor, struct cgroup *cgroup);

uint64_t cgroup_cpu_ms(const struct cgroup *cgroup);
/* 0 where the kernel does not keep it. */
uint64_t cgroup_memory_peak(const struct cgroup *cgroup);
bool cgroup_ran_out_of_memory(const struct cgroup *cgroup);

void cgroup_remove(struct cgroup *cgroup);
