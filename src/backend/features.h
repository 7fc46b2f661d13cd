/*
 * The one table of what each back end cannot do. It drives the refusal of a policy, `sbx doctor`,
 * the test of docs/isolation.md, and the tests' skips.
 */
#pragma once

#include "policy.h"
#include "policy/keys.h"

struct feature {
    const char *key;
    const char *value; /* NULL for any but "none" */
    bool only_in_box;
    const char *why_not[ISOLATIONS]; /* NULL where it works */
};

extern const struct feature backend_features[];
extern const size_t backend_feature_count;

/* Refuses the first setting that a back end cannot honour. */
int features_check(const struct policy *policy, enum isolation isolation, bool in_box,
                   struct error *error);
/* Whether it has been decided what a key means on each back end. If not, only namespaces take it.
 */
bool features_know_key(const struct key *key);
