/*
 * What a step was denied. Each target is told to the user once, counted, logged, and kept for
 * --result.
 */
#pragma once

#include "util/arena.h"

#include <stdint.h>

struct denial {
    const char *kind;   /* "network" */
    const char *target; /* "example.org:443" */
    const char *fix;    /* "--allow example.org", or NULL where no flag would do */
    uint64_t count;
    bool credential; /* `fix` would hand the step a credential store */
};

struct denials {
    LIST(struct denial) list;
    uint64_t unlisted; /* refusals of further targets, once the list is full */
    /* If set, it gets each denial, and nothing is said or kept here. The strings do not last. */
    void (*forward)(struct denials *denials, const char *kind, const char *target, const char *why,
                    const char *fix);
    /* If set, it hears of each denial that is kept here. */
    void (*heard)(void *context, const struct denial *denial);
    void *context;
};

/*
 * The first time, says "denied KIND TARGET: WHY (add FIX)". `why` and `fix` may be NULL. The
 * strings are copied.
 */
void denial_record(struct denials *denials, const char *kind, const char *target, const char *why,
                   const char *fix);
/* The same, of a credential store. `why` carries the warning. */
void denial_record_credential(struct denials *denials, const char *kind, const char *target,
                              const char *why, const char *fix);
/* One that the policy mutes is in the log, and is said only with --verbose. */
void denial_log_muted(const char *kind, const char *target, const char *fix);
