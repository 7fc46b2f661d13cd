/*
 * Groups and ACL entries that have no number in the step's user namespace, where only the user and
 * the primary group are mapped. The step reads 65534 for such a group and -1 in such an entry, and
 * writing those back fails with EINVAL. Programs that copy or replace a file ignore that, and leave
 * its group bits to another group.
 *
 * The supervisor sees the real numbers. It takes them from the file that the caller is copying,
 * which sed, cp and mv still have open.
 */
#pragma once

#include "broker/changes.h"

enum {
    UNMAPPED_GROUP = 65534,
};

/* Each returns -1 and errno. `*is_lost` is set if the file is left without what was meant. */
int unmapped_set_group(const struct change *change, bool *is_lost);
/* `value` is an ACL as the step wrote it, with or without unmapped entries. It is overwritten. */
int unmapped_set_acl(const struct change *change, const char *name, void *value, size_t size,
                     int flags, bool *is_lost);
