/*
 * Groups and ACL entries that have no number in the step's user namespace, where only the user and
 * the primary group are mapped. The step reads 65534 for such a group and -1 in such an entry, and
 * writing those back fails with EINVAL. Programs that copy or replace a file ignore that, and leave
 * its group bits to another group.
 *
 * Outside the sandbox, sbx sees the real numbers. It takes them from the file that the caller is
 * copying, which sed, cp and mv still have open.
 */
#pragma once

#include "broker/call.h"
#include "broker/lookup.h"

enum {
    UNMAPPED_GROUP = 65534,
};

/* A chmod, a chown or a change of an extended attribute, which sbx makes in the step's place. */
struct change {
    const struct call *call;
    struct permissions *service;
    struct found found;  /* with its `file` */
    char name[PATH_MAX]; /* of the attribute */
    void *value;
    size_t size;
    bool is_incomplete; /* the file is left without the group or the entries that were meant */
};

/* These return -1 and errno. */
int unmapped_set_group(struct change *change);
/* The value is an ACL as the step wrote it, with or without unmapped entries. It is overwritten. */
int unmapped_set_acl(struct change *change);
