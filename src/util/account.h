/* User accounts. /etc/passwd is read first, since loading the name service costs more than a start.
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
