/*
 * The host of a live box: a process outside it that holds what its steps share. That is the sandbox
 * with its network and guards, and the lifetime. It ends with the box's last process.
 */
#pragma once

#include "box/store.h"
#include "plan/spec.h"

#include <sys/types.h>

/* Makes a locked box live. Returns the first connection to its host, which is the caller's child.
 */
int daemon_start(struct box *box, const struct policy *policy, const struct workspace *workspace,
                 const struct plan_inputs *inputs, pid_t *pid, struct error *error);
