/*
 * The one table of what each back end cannot do. It drives the refusal of a policy, `sbx doctor`,
 * the test of docs/isolation.md, and the tests' skips.
 */
#pragma once

#include "policy.h"
#include "policy/keys.h"

struct backend_feature {
    const char *key;
    const char *value;               /* NULL for any but "none" */
    const char *why_not[ISOLATIONS]; /* NULL where it works */
};

/* It ends with a row that has no key. */
extern const struct backend_feature backend_features[];

/* Refuses the first setting that a back end cannot honour. */
int features_check(const struct policy *policy, enum isolation isolation, struct error *error);
/* Whether it has been decided what a key means on each back end. If not, only namespaces take it.
 */
bool features_know_key(const struct key *key);
