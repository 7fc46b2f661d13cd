/*
 * A step's cgroup. The limits are on an outer one and the step is in an inner one, so that not even
 * a step that mounts its own cgroup can reach them.
 */
#pragma once

#include "policy.h"

#include <sys/types.h>

struct cgroup {
    char *path; /* of the outer; NULL if there is none */
    int outer, inner;
    bool holds[LIMIT_KINDS];
};

/*
 * Makes one if it can hold any of `limits` (0: not wanted), and moves `client` into it unless that
 * is 0. Having none is no error.
 */
void cgroup_create(const uint64_t limits[LIMIT_KINDS], pid_t client, struct cgroup *cgroup);

uint64_t cgroup_cpu_ms(const struct cgroup *cgroup);
/* 0 where the kernel does not keep it. */
uint64_t cgroup_memory_peak(const struct cgroup *cgroup);
bool cgroup_ran_out_of_memory(const struct cgroup *cgroup);

void cgroup_remove(struct cgroup *cgroup);
