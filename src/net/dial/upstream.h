/* Which proxy, if any, lies between the supervisor and a target: `upstream`, or the caller's. */
#pragma once

#include "net/parse/upstream.h"
#include "net/rules.h"

struct upstream_choice {
    struct upstream upstream;
    const char *source; /* the variable or the key that names it */
};

/* Returns 1 for a proxy, 0 to go directly, and -1 if the one that is set cannot be used. */
int upstream_choose(const struct network_rules *rules, const struct target *target, bool is_plain,
                    struct upstream_choice *choice, struct error *error);
/* Cause and cure of the status with which it refused; 0 stands for no answer. */
void upstream_explain(const struct upstream_choice *choice, int status, struct error *error);
