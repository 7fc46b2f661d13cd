/* One key and its value, from a profile or a flag, and what it does to a policy. */
#pragma once

#include "policy.h"
#include "policy/keys.h"
#include "policy/quantity.h"

struct setting {
    const struct key *key;
    const char *typed;
    struct origin origin;
    const char *subject; /* the NAME of its [secret NAME], or NULL */
    bool is_project;     /* from the project's profile, or one that it includes */
};

/* Relative paths start at `base`. The error has no file and line. Not for include and reset. */
int setting_apply(const struct setting *setting, const char *base, struct policy *policy,
                  struct error *error);

int setting_add_host(struct policy *policy, const struct host_rule *rule, struct error *error);

/* The index of the setting's value among `choices`, or -1. */
int setting_choice(const struct setting *setting, const char *const *choices, struct error *error);

/* Undoes each single value that is wider in `policy` than in `floor`. */
void setting_reset_values(struct policy *policy, const struct policy *floor);

/* For a KEY_CHOICE. */
int setting_get_choice(const struct key *key, const struct policy *policy, struct origin *origin);
/* Whether the key is a limit, and if so of what. */
bool setting_is_limit(const struct key *key, enum quantity *quantity);
