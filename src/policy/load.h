/* From profiles and flags to one policy: stacking, includes, reset and the project's trust. */
#pragma once

#include "policy.h"
#include "policy/setting.h"
#include "policy/trust.h"

#define PROJECT_PROFILE ".sbx.ini"

/* What the command line says about the policy. */
struct profile_stack {
    string_list profiles; /* -p */
    LIST(struct setting) flags;
    bool reset, no_project;
};

struct profile_places {
    const char *workspace; /* relative paths in profiles start here */
    const char *cwd;       /* and those in flags here */
    bool has_project;      /* whether the workspace may have a profile of its own */
};

/* The default, config.ini, the project's profile, each -p, then the flags. */
int profile_load(const struct profile_stack *stack, const struct profile_places *places,
                 struct policy *policy, struct error *error);

struct profile_review {
    struct policy policy; /* the default and the profile */
    profile_files files;  /* as they were read */
    string_list problems; /* "FILE:LINE: ..." */
};

/* Loads one profile, asking for no trust and going on after an error. `flags` limit its includes.
 */
void profile_review(const struct source *source, const char *workspace, enum source_flags flags,
                    struct profile_review *review);

/* Reads the profile that a value of -p means. */
int profile_open(const char *word, const char *cwd, struct source *source, struct error *error);

/* Drops what was granted beyond the built-in default, and keeps every restriction. */
void policy_reset(struct policy *policy);
/* Adds what `other` restricts beyond the built-in default. It resets `other`. */
void policy_add_restrictions(struct policy *policy, struct policy *other);

/* Of the [network] settings alone. By it a live box notices that they have changed. */
uint64_t network_digest(const struct policy *policy);
