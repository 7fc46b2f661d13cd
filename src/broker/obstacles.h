/* Whether it is sbx that stands in the way of a touch or a system call, and what would lift that.
 */
#pragma once

#include "broker/touches.h"

struct refusal {
    const char *kind, *target;
    const char *why, *fix; /* either may be NULL */
    bool credential;
};

/*
 * Cheap. False also for what the host lacks, or would refuse the caller to read: that is no doing
 * of sbx's, and none of the step's business.
 */
bool obstacle_stops(const struct touch *touch);
/* Whether the caller could make a write outside. */
bool obstacle_is_only_sbx(const struct touch *touch);
const char *obstacle_kind(const struct touch *touch);
/* Costly, and in the arena. */
struct refusal obstacle_of_touch(const struct touch *touch);
/* With a NULL target for a call that has no name. */
struct refusal obstacle_of_call(const struct call *call);
