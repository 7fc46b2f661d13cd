/*
 * The leader of a step in a box. It gets the command from the step's supervisor, and outlasts it
 * for as long as the command's background processes do. When its channel closes, it kills them.
 */
#pragma once

#include "backend/namespace/init.h"

/* In the supervisor. Of the policy's system calls, it sends those that are refused. */
int box_leader_instruct(int channel, const struct init_job *job, struct error *error);

/* In a child of the box's init. `policy` is the one that the box went live with. */
__attribute__((noreturn)) void box_leader_main(const struct policy *policy, int channel);
