/* Values that are paths: ?, ~, wildcards and the arrow of a bind. */
#pragma once

#include "policy.h"
#include "policy/keys.h"
#include "policy/value.h"

/* Completes `rule`, which has its kind and origin, and adds it. `type` is the key's. */
int paths_add(struct policy *policy, struct path_rule rule, enum key_type type, struct value value,
              const char *base, struct error *error);

/* The literal absolute path. */
int paths_absolute(struct value value, const char *base, const char **path, struct error *error);
