/* What the files of `sbx policy allow` and `revoke` share. */
#pragma once

#include "cli/verbs.h"
#include "policy/describe.h"

struct grantee {
    struct workspace workspace;
    const char *box;
    const char *profile; /* of the wired agent whose box it is, or NULL */
};

/* The profile of the wired agent whose box that is, or NULL. */
const char *profile_of_box(const char *workspace, const char *box);
/* The policy of the box's steps, with `grants` as the text of box/grants.h. */
int grantee_load(const struct grantee *to, const char *grants, struct policy *policy,
                 struct error *error);
/* Allows or revokes all the rules or none, and prints what it did. */
int grantee_change(const struct grantee *to, const descriptions *rules, bool allows, bool is_always,
                   struct error *error);
/* As `sbx policy allow` takes it, quoted for a shell. */
const char *rule_as_flag(const struct description *rule);

/* `sbx policy allow` and `sbx policy revoke` with no rule. */
int offer_denials(const struct grantee *to, const struct options *options, struct error *error);
int list_grants(const struct grantee *to, struct error *error);
