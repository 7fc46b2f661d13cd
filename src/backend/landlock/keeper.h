/*
 * With no PID namespace, nothing ends a step's processes when its executor is killed. So the
 * executor's parent is a second subreaper (prctl(2)), the keeper. Whichever of the two outlives the
 * other kills what is left, and ends only when nothing is.
 */
#pragma once

#include <sys/types.h>

/* Forks. Returns the keeper's pid in the child, or -1 and errno. The keeper never returns. */
pid_t keeper_fork(int kept_fd);
/* In the keeper's parent: has it kill the executor and the rest, and reaps it. */
void keeper_end(pid_t keeper);
