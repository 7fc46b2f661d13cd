/*
 * Turns a step's denials into grants for `sbx policy learn`, and the grants into a profile. The
 * step chooses what it is denied, so a grant that could expose credentials needs a person's yes.
 */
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

/* What applies before anything is learned: the default, and the options that were given. */
struct starting_point {
    struct profile_stack given;
    struct workspace workspace;
    struct policy policy;
    struct spec spec;
};

/* From a denial in --result. Returns false if its `fix` is none that a profile could learn. */
bool grant_from_denial(const char *target, const char *fix, struct grant *grant);
const char *grant_flag(const struct grant *grant);
/* Why only a person may make this grant, or NULL. */
const char *grant_objection(const struct starting_point *start, const struct grant *grant);

bool grants_cover(const grant_list *grants, const struct grant *grant);
/* Drops those that the new one covers. */
void grants_add(grant_list *grants, struct grant grant);
/* Whether `grant` is one of several reads in a folder, which `*folder` could replace. */
bool grants_suggest_folder(const struct starting_point *start, const grant_list *grants,
                           const struct grant *grant, struct grant *folder);

/*
 * For a trial run, which must not write the host: turns a folder's `write` into a `scratch`, and a
 * file's into a bind of a copy, which is put in `copies`. One that `is_real` stays as it is.
 */
int grants_use_scratch(const grant_list *grants, const char *copies, grant_list *out,
                       struct error *error);

/* The text of a profile, with the given options written out. Returns NULL on failure. */
const char *grants_profile(const struct starting_point *start, const grant_list *grants,
                           char *const *command, struct error *error);
