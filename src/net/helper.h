/* The supervisor's helper processes. Each holds one channel and nothing else, and dies with it. */
#pragma once

#include "util/error.h"

#include <sys/types.h>

enum {
    HELPER_CHANNEL = 3, /* a helper's end */
};

/*
 * Forks a process that exits with what `entry` returns. Gives back the supervisor's end of the
 * channel, or -1 and errno.
 */
int helper_start(int (*entry)(void), pid_t *pid);
/* For a helper's exec: empty, but for a sanitizer's options. The first call takes its copy. */
const char *const *helper_environment(void);
/* In the helper, after its exec if it has one: gives up all privilege. Returns -1 and errno. */
int helper_confine(const char *name);
/* Kills and reaps it, if *pid is not 0. Returns its wait status. */
int helper_stop(pid_t *pid);
