/*
 * `exec`: the only programs that a step may start. Each list is a Landlock layer that allows
 * executing just those files, with the interpreters and loaders that they need. Its paths mean what
 * the step sees, so they are looked up inside, as each command starts.
 */
#pragma once

#include "executor/exec_spec.h"

/* In the command's process. */
int programs_confine(const struct exec_spec *exec, struct error *error);
/* After its execve failed: if a list is why, says what to add, and sets the code to EPERM. */
void programs_explain(const struct exec_spec *exec, struct error *error);
