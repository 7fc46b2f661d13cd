/*
 * Looks up a user's account. /etc/passwd is read directly first, because loading glibc's name
 * service (NSS) takes longer than all the rest of a start.
 */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

struct account {
    const char *name, *home, *shell;
    gid_t gid;
    bool is_local; /* in /etc/passwd, and so known inside a step too */
};

/* Returns false if there is none. */
bool account_find(uid_t uid, struct account *account);
