/* The step's environment. It is data until execve, and nothing in sbx obeys it. */
#pragma once

#include "plan/spec.h"

/* `own` is sbx's further NAME=VALUE strings. The result ends with NULL and is all in the arena. */
char **environment_build(const struct policy *policy, const struct spec *spec,
                         const string_list *own, const placeholder_list *placeholders);
