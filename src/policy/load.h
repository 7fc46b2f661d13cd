/*
 * Loads a policy from a stack of profiles and flags, in which a later setting adds to or replaces
 * an earlier one. A project's own profile is obeyed only as the user has trusted it (trust.h).
 */
#pragma once

#include "policy.h"
#include "policy/record.h"
#include "policy/setting.h"
#include "policy/trust.h"

#define PROJECT_PROFILE ".sbx.ini"

/* What the command line says about the policy. */
struct profile_stack {
    string_list profiles; /* -p */
    LIST(struct setting) flags;
    bool reset, no_project;
    const struct record *record; /* of the box, or NULL */
    struct recording *recording; /* that takes all the rest of this, or NULL */
};

struct profile_places {
    const char *workspace; /* relative paths in profiles start here */
    const char *cwd;       /* and those in flags here */
    bool has_project;      /* whether the workspace may have a profile of its own */
};

/* The default, config.ini, the project's profile, the box's record, each -p, then the flags. */
int profile_load(const struct profile_stack *stack, const struct profile_places *places,
                 struct policy *policy, struct error *error);

/* Stacks a box's grants (box/grants.h) on that. They do not count as naming the network. */
int profile_add_granted(const char *text, const char *workspace, struct policy *policy,
                        struct error *error);

struct profile_review {
    struct policy policy; /* the default and the profile */
    profile_files files;  /* as they were read */
    string_list problems; /* "FILE:LINE: ..." */
};

/* Loads one profile, with no need for trust, and lists its errors. `flags` limit its includes. */
void profile_review(const struct source *source, const char *workspace, enum source_flags flags,
                    struct profile_review *review);

/* Reads the profile that a value of -p means. */
int profile_open(const char *word, const char *cwd, struct source *source, struct error *error);

/* Drops what was granted beyond the built-in default, and keeps every restriction. */
void policy_reset(struct policy *policy);
/* Undoes each single value that is wider in `policy` than in `defaults`. */
void policy_reset_values(struct policy *policy, const struct policy *defaults);
/* Adds what `other` restricts beyond the built-in default. It resets `other`. */
void policy_add_restrictions(struct policy *policy, struct policy *other);
/* The same over a box's record, which may also have set `nested`. */
void policy_add_newer_restrictions(struct policy *policy, struct policy *other);

/* Drops the request rules of shipped profiles for hosts that another rule opens whole. */
void policy_drop_yielding_requests(struct policy *policy);
/* Of the [network] settings alone. By it a live box notices that they have changed. */
uint64_t network_digest(const struct policy *policy);

/*
 * The last part of loading: allows the hosts that each `registry` tool of the user's is set to use,
 * and adds the package managers' safety settings. `workspace` may be NULL.
 */
int registries_resolve(struct policy *policy, const char *workspace, struct error *error);

/*
 * Appends `allow = RULE` to config.ini, whole or not at all. Every other byte stays, as do the
 * file's mode and any link that leads to it.
 */
int remember_host(const char *rule, struct error *error);
/* In the same way, puts `KEY = VALUE` in place of that key's lines. */
int remember_choice(const struct key *key, const char *value, struct error *error);
