/* How a live box notices that config.ini or the project has changed its network rules. */
#pragma once

#include "policy.h"

/* Of the [network] settings alone, wherever they were written. */
uint64_t ambient_network_digest(const struct policy *policy);
