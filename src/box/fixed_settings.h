/* What a box went live with and cannot change: its mounts and its system calls. */
#pragma once

#include "box/store.h"
#include "plan/spec.h"
#include "util/pack.h"

/* `subject` is what a later setting on the same would replace: a path, a call, or the key. */
struct fixed_setting {
    const char *subject, *key, *value;
    size_t position;
    const struct origin *origin;
};

typedef LIST(struct fixed_setting) fixed_setting_list;

/* Returns whether the record is whole. The terms point into it. */
bool fixed_settings_parse(struct unpack in, fixed_setting_list *settings);
/* Before it goes live. */
int fixed_settings_record(const struct box *box, const struct policy *policy,
                          const struct spec *spec, struct error *error);
/*
 * Fails if a step asks a live box for others, or the host has replaced a folder that the box has.
 * Asking for none is to take those that it has. `policy` is NULL for a visitor.
 */
int fixed_settings_check(const struct box *box, const struct policy *policy, struct error *error);
