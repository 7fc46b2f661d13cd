/* The step's environment: the caller's variables that the policy passes, and sbx's own. */
#pragma once

#include "plan/spec.h"

/* `own` is sbx's further NAME=VALUE strings. The result ends with NULL and is all in the arena. */
char **environment_build(const struct policy *policy, const struct spec *spec,
                         const string_list *own, const placeholder_list *placeholders);

/* The entry for a NAME, or for the name in NAME=VALUE; or NULL. */
const char **environment_find(const string_list *variables, const char *name);
void environment_set(string_list *variables, const char *assignment);

/* caches.c. These lead tools to their downloads in XDG_CACHE_HOME, which a step does not get. */
string_list downloaded_program_variables(const struct policy *policy);
