/* `cores` without a cgroup: the step may run on so many CPUs, and cannot choose others. */
#pragma once

#include <sched.h>
#include <stddef.h>

/* Some of the caller's CPUs, different from run to run. Returns the size of `*set`, or 0 and errno.
 */
size_t affinity_choose(unsigned count, cpu_set_t **set);
