/*
 * The box daemon, `sbx-box`: a process outside a live box that owns what its steps share. That is
 * the sandbox with its services (supervisor/services.h), the secrets and the lifetime. Each step
 * has a supervisor of its own. The daemon ends when no client needs the box any more.
 */
#pragma once

#include "box/store.h"
#include "plan/spec.h"

/* Makes a locked box live. Returns a socket to its daemon, which is the caller's child; or -1. */
int daemon_start(struct box *box, const struct policy *policy, const struct workspace *workspace,
                 const struct plan_inputs *inputs, pid_t *pid, struct error *error);
