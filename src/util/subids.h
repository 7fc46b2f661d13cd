/*
 * The user's subordinate ids, which /etc/subuid and /etc/subgid grant and which only newuidmap and
 * newgidmap can map. Those programs are setuid, so that sbx need not be.
 */
#pragma once

#include "util/error.h"

#include <stdint.h>
#include <sys/types.h>

/* They stand for the ids from 1 to `count` of a sandbox, whose 0 is the user. */
struct subids {
    uint32_t first_uid, first_gid, count;
};

int subids_find(struct subids *ids, struct error *error);
/* Gives the new user namespace of a process the ids of such a sandbox. */
int subids_map_sandbox(const struct subids *ids, pid_t process, struct error *error);

/* Records that files of these ids may lie in the state folder from now on. Returns -1 and errno. */
int subids_note_use(void);
bool subids_are_in_use(void);
/*
 * Enters a user namespace in which the user's own ids keep their numbers, and the process has every
 * capability over their files. Once subordinate ids are in use, those count too.
 */
bool subids_enter_namespace(void);
/* Whether this process is in such a namespace, with the subordinate ids. */
bool subids_are_mapped(void);
