/*
 * The one table of what each back end cannot do. It drives the refusal of a policy, `sbx doctor`,
 * the test of docs/isolation.md, and the tests' skips.
 */
#pragma once

#include "policy.h"
#include "policy/keys.h"

/* One row for a key, or for one of its values. */
struct backend_feature {
    const char *key;
    const char *value;               /* NULL for any but "none" */
    const char *why_not[ISOLATIONS]; /* NULL where it works */
};

/* It ends with a row that has no key. */
extern const struct backend_feature backend_features[];

/* NULL if the back end honours that setting. */
const char *features_why_not(const char *key, const char *value, enum isolation isolation);
/* Refuses the first setting that a back end cannot honour, be it one of the default profile. */
int features_check(const struct policy *policy, enum isolation isolation, struct error *error);
/* Whether features.c names the key. If not, only the namespace back end takes it. */
bool features_know_key(const struct key *key);
