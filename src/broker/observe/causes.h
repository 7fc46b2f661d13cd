/*
 * For --explain: whether it is sbx that makes an access or a system call fail, and which flag would
 * allow it. This goes by the running sandbox's mounts, since a box's client may lack the spec's.
 */
#pragma once

#include "broker/observe/observe.h"

struct refusal {
    const char *kind, *target;
    const char *why, *fix; /* either may be NULL */
    bool credential;
};

/*
 * Cheap. False also for what the host lacks, or would refuse the caller to read: that is no doing
 * of sbx's, and none of the step's business.
 */
bool cause_is_sbx(const struct path_access *event);
/* Whether the caller could make this write outside the sandbox. */
bool cause_is_only_sbx(const struct path_access *event);
const char *cause_denial_kind(const struct path_access *event);
/* Either may be NULL. */
const char *reasons_join(const char *first, const char *second);
/* Costly, and in the arena. */
struct refusal cause_of_access(const struct path_access *event);
/* With a NULL target for a call that has no name. */
struct refusal cause_of_call(const struct call *call);
