/* A change of grants: grant_plan.c works out the new texts, and grant_change.c makes it. */
#pragma once

#include "box/live.h"
#include "cli/policy_allow.h"
#include "setup/wiring.h"

struct grant_change {
    const struct grantee *to;
    bool allows, is_always, is_live;
    descriptions rules;
    struct box box;
    const char *old_grants, *grants;
    struct edit profile; /* with --always */
    struct policy policy;
};

/* These edit `grants` and `profile`, and refuse what would fail or have no effect. */
int grant_plan_allow(struct grant_change *self, struct error *error);
int grant_plan_revoke(struct grant_change *self, struct error *error);

/* `note` may be NULL. It is left as it is if the box has just ended, which is no failure. */
int grant_ask_box(const struct box *box, enum box_frame type, const struct buffer *payload,
                  struct box_note *note, struct error *error);
