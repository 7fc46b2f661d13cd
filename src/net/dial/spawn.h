/* Starts and ends the network's helper processes. Each dies with the supervisor. */
#pragma once

#include "net/helper.h"
#include "util/arena.h"

#include <sys/types.h>

/*
 * As fork(), but the child is in / and a session of its own, with no descriptor but HELPER_CHANNEL.
 * The parent gets the other end in *channel.
 */
pid_t helper_fork(int *channel);
/* Starts a role of net/helper.h with just these variables. Returns the channel, or -1 and errno. */
int helper_exec(const char *role, string_list environment, pid_t *pid);
/* Appends each of this process's variables whose NAME=VALUE begins with `prefix`. */
void helper_pass_variables(string_list *environment, const char *prefix);
/* Kills and reaps it, if *pid is a process. Returns its wait status. */
int helper_stop(pid_t *pid);
