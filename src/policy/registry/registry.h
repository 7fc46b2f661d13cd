/* The `registry` key: from the user's own tools to host rules, and to files that hold no login. */
#pragma once

#include "policy.h"

/* Once, on a loaded policy, to which it adds the safety settings too. `workspace` is NULL if there
 * is none. */
int registries_resolve(struct policy *policy, const char *workspace, struct error *error);
