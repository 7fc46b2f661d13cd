/*
 * What init does in a box: it forks a leader for each step, and kills what a dead leader leaves.
 * It obeys ORDER_LEAD and ORDER_SIGNAL_ALL, whose SIGSTOP holds until a SIGCONT.
 */
#pragma once

#include "backend/namespace/init.h"

/*
 * Returns when the channel closes, or when only the end of the whole box is safe. `display` is the
 * pid of the X server, which is no stray, or 0. Returns -1 and errno if it cannot wait.
 */
int box_init_serve(const struct init_job *job, pid_t display, int channel);
