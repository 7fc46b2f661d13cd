/*
 * The settings that a box goes live with and cannot change: its isolation, mounts and system calls.
 * They are built once, so a later step that asks for others is refused, since it would otherwise
 * run under settings that it did not choose.
 */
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

/* Returns whether the record is whole. The settings point into it. */
bool fixed_settings_parse(struct unpack in, fixed_setting_list *settings);
/* Before it goes live. */
int fixed_settings_record(const struct box *box, const struct policy *policy,
                          const struct spec *spec, struct error *error);
/* Once the live box has changed what it shows at these resolved paths. The other settings stay. */
int fixed_settings_amend(const struct box *box, const struct policy *policy,
                         const struct spec *spec, const string_list *paths, struct error *error);
/*
 * Fails if a step asks a live box for others, or the host has replaced a folder that the box has.
 * A step that names none takes the box's. `policy` is NULL for mere file access.
 */
int fixed_settings_check(const struct box *box, const struct policy *policy, struct error *error);
