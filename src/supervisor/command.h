/*
 * Makes the exec specs (executor/exec_spec.h) that the supervisor and a box's daemon send: the
 * parts of a step's command that come from the policy and from sbx's caller, and a sandbox's X
 * server.
 */
#pragma once

#include "backend/backend.h"
#include "seccomp/seccomp.h"
#include "seccomp/traps.h"

/* Refuses an `exec` list that could not be enforced. */
int command_check_programs(const struct policy *policy, struct error *error);
/* Adds `exec` lists that must allow a program too. */
void command_add_programs(struct exec_spec *exec, const program_rule_list *rules, bool is_of_box);
/* `filter` is from seccomp_step_program(). `bars_setid` is for a step that is the real root. */
void command_set_filters(struct exec_spec *exec, struct sock_fprog filter,
                         const struct traps *traps, bool bars_setid);
/* For a command that does not descend from this process: sends along what it would inherit. */
int command_take_caller_state(struct exec_spec *exec, struct error *error);

/*
 * Starts Xvfb in a sandbox that is ready and has run no command, and waits until it takes clients.
 * It is confined as a step is, but in a Landlock domain of its own, so that no step can trace or
 * signal it. `step` is NULL in a box.
 */
int command_start_display(struct sandbox *sandbox, struct sock_fprog filter,
                          const struct exec_spec *step, struct error *error);
