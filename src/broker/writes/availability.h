/* Where checked writes can run. */
#pragma once

#include "policy.h"

/* Why this policy's step cannot have them on this host, with the cure in brackets; or NULL. */
const char *broker_why_unavailable(const struct policy *policy);
/* Refuses `checked = yes` where they cannot run. */
int broker_check_policy(const struct policy *policy, struct error *error);
