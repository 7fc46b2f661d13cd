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
    bool is_of_box;
};

/*
 * Makes one if it can enforce any of `limits` (0: not wanted), and moves `executor` into it unless
 * that is 0. Having none is no error.
 */
void cgroup_create(const uint64_t limits[LIMIT_KINDS], pid_t executor, struct cgroup *cgroup);

/*
 * The same for a whole box, by the process that is about to fork its daemon. The inner cgroup has
 * the box's processes, but for those of a step with tighter limits, whose cgroup lies beside that.
 */
void cgroup_create_for_box(const uint64_t limits[LIMIT_KINDS], struct cgroup *cgroup);
/* In that daemon: has it removed even if the daemon is killed. Returns -1 and errno. */
int cgroup_adopt(struct cgroup *cgroup);
/* For such a step. `box` is the path of the box's. */
void cgroup_create_in_box(const char *box, const uint64_t limits[LIMIT_KINDS], pid_t executor,
                          struct cgroup *cgroup);
/* For an executor that the box's sandbox has not started. Returns -1 and errno. */
int cgroup_enter_box(const char *box, pid_t executor);

uint64_t cgroup_cpu_ms(const struct cgroup *cgroup);
/* 0 where the kernel does not keep it. */
uint64_t cgroup_memory_peak(const struct cgroup *cgroup);
bool cgroup_ran_out_of_memory(const struct cgroup *cgroup);

void cgroup_remove(struct cgroup *cgroup);
