/* What `sbx policy learn` has granted so far, and the profile that says so. */
#pragma once

#include "plan/spec.h"
#include "policy/load.h"

struct grant {
    const struct key *key;
    const char *value;   /* as it is, unquoted */
    const char *comment; /* what was refused without it */
    bool is_real;        /* a write that reaches the host also while learning */
    const char *copy;    /* of a file, to be written in its place */
};

typedef LIST(struct grant) grant_list;

/* What holds before anything is learned: the default, and the options that were given. */
struct groundwork {
    const struct profile_stack *given;
    struct workspace workspace;
    struct policy policy;
    struct spec spec;
};

/* From a denial in --result. Returns false if its `fix` is none that a profile could learn. */
bool grant_from_denial(const char *target, const char *fix, struct grant *grant);
const char *grant_flag(const struct grant *grant);
/* Why only a person may make this grant, or NULL. */
const char *grant_objection(const struct groundwork *groundwork, const struct grant *grant);

bool grants_cover(const grant_list *grants, const struct grant *grant);
/* Drops those that the new one covers. */
void grants_add(grant_list *grants, struct grant grant);
/* Whether `grant` is one of several reads in a folder, which `*folder` could replace. */
bool grants_suggest_folder(const struct groundwork *groundwork, const grant_list *grants,
                           const struct grant *grant, struct grant *folder);

/* The text of a profile, with the given options written out. Returns NULL on failure. */
const char *grants_profile(const struct groundwork *groundwork, const grant_list *grants,
                           char *const *command, struct error *error);
