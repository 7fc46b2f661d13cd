/*
 * Each step of a box has a broker of its own, but only the box's host has drawn the plan. So the
 * host sends a step what its broker and guards need of it: the mounts, the writable folders, the
 * survey and the lists of programs.
 */
#pragma once

#include "jail/plan.h"

/* Returns a pack's descriptor, or -1 and errno. */
int shared_plan_pack(const struct plan *plan, const program_rule_list *programs);
/* Adds those parts to `plan`. Returns -1 and errno. */
int shared_plan_unpack(int fd, struct plan *plan, program_rule_list *programs);
