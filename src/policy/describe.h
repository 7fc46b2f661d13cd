/* Turns a policy back into the settings that would give it: for `policy show`, and for the log. */
#pragma once

#include "policy.h"
#include "policy/keys.h"

struct description {
    const struct key *key;
    const char *value; /* the plain text */
    const char *typed; /* as a profile would have to spell it */
    struct origin origin;
    const struct path_rule *path; /* for a path, else NULL */
    const struct limit *limit;    /* for a limit, else NULL */
    const char *subject;          /* the NAME of its [secret NAME], or NULL */
    bool is_lapsed;               /* a request rule from before a reset */
};

typedef LIST(struct description) descriptions;

/* Single values first, then each list in the order in which it was read. */
descriptions describe_policy(const struct policy *policy);
/* The same for a caller that does not read `typed`. Every step's log needs it, so it is cheaper. */
descriptions describe_values(const struct policy *policy);
const char *port_rule_format(const struct port_rule *rule);
/* A path as a profile would have to spell it. */
const char *describe_quoted(const char *path);
