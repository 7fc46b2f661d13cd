/* One key and its value, from a profile or a flag, and what it does to a policy. */
#pragma once

#include "policy.h"
#include "policy/keys.h"
#include "policy/quantity.h"
#include "policy/value.h"

struct setting {
    const struct key *key;
    const char *typed;
    struct origin origin;
    const char *subject; /* the NAME of its [secret NAME], or NULL */
    bool is_project;     /* from the project's profile, or one that it includes */
    /*
     * The loader's note, or NULL: the profile whose last path was a `login` that left no rule,
     * having a ? and an unset variable.
     */
    const char **skipped_login;
    bool is_recorded; /* `typed` is spelled as in a profile, even if its origin is a flag */
};

/* Relative paths start at `base`. The error has no file and line. Not for include and reset. */
int setting_apply(const struct setting *setting, const char *base, struct policy *policy,
                  struct error *error);

int setting_add_host(struct policy *policy, const struct host_rule *rule, struct error *error);

/* The index of a profile's value among `choices`, or -1. */
int setting_choice(const char *typed, const char *const *choices, struct error *error);

/* For a KEY_CHOICE. */
int setting_get_choice(const struct key *key, const struct policy *policy, struct origin *origin);
void setting_put_choice(const struct key *key, struct policy *policy, int choice,
                        const struct origin *origin);
/* Whether the key's value may be a path. Not for a secret's keys. */
bool setting_takes_path(const struct key *key);
/* Whether the key is a limit, and if so of what. */
bool setting_is_limit(const struct key *key, enum quantity *quantity);

/* Completes `rule`, which has its kind and origin, and adds it. `type` is the key's. */
int paths_add(struct policy *policy, struct path_rule rule, enum key_type type, struct value value,
              const char *base, struct error *error);
/* The literal absolute path. It fails if the value holds an unset variable. */
int paths_absolute(struct value value, const char *base, const char **path, struct error *error);

/* setting_apply() for a secret. A setting with no value is the section's first line. */
int secrets_apply(const struct setting *setting, const char *base, struct policy *policy,
                  struct error *error);
/* What only shows once every profile is read. On failure, `origin` is the place to name. */
int secrets_check(const struct policy *policy, struct origin *origin, struct error *error);
