/*
 * The system calls of Landlock (landlock(7)), by which a process with no privilege takes rights
 * away from itself and its descendants. A ruleset names the rights that it handles, and its rules
 * give some of them back beneath chosen files. The numbers are written out, since a distribution's
 * headers are older than the kernels that it meets. All calls return -1 and errno.
 */
#pragma once

#include <stdint.h>

enum {
    LANDLOCK_EXECUTE = 1 << 0,
    LANDLOCK_WRITE_FILE = 1 << 1,
    LANDLOCK_READ_FILE = 1 << 2,
    LANDLOCK_READ_DIR = 1 << 3,
    LANDLOCK_MAKE_FILE = 1 << 8,
    LANDLOCK_MAKE_SOCKET = 1 << 9,
    LANDLOCK_REFER = 1 << 13,             /* version 2; version 1 forbids renames across folders */
    LANDLOCK_UP_TO_REFER = (1 << 14) - 1, /* every right on files that version 2 has */
    LANDLOCK_TRUNCATE = 1 << 14,          /* version 3 */
    LANDLOCK_RESOLVE_UNIX = 1 << 16,      /* version 9 */
};

/* Version 6: what a process can no longer reach outside its own Landlock domain. */
enum {
    LANDLOCK_OWN_ABSTRACT_SOCKETS = 1,
    LANDLOCK_OWN_SIGNALS = 2,
};

/* The kernel's Landlock version, or 0 if it offers none. */
int landlock_version(void);
/* Returns the ruleset's descriptor. */
int landlock_create(uint64_t handled, uint64_t scopes);
/* The same, and from version 4 it also refuses to bind or connect any TCP socket. */
int landlock_create_offline(int version, uint64_t handled, uint64_t scopes);
int landlock_allow(int ruleset, int beneath, uint64_t rights);
int landlock_enter(int ruleset);
