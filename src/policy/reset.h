/* What is left of a policy without its grants: for `reset`, and for an enclosing project. */
#pragma once

#include "policy.h"

/* Drops what was granted beyond the built-in default, and keeps every restriction. */
void policy_reset(struct policy *policy);
/* Adds what `other` restricts beyond the built-in default. It resets `other`. */
void policy_add_restrictions(struct policy *policy, struct policy *other);
