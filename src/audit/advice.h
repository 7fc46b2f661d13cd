/*
 * The advice that comes with a denied path: which flag would grant it, and whether that would hand
 * the step credentials. These calls stat the host's files and read none. Paths are clean and
 * absolute, and results are in the arena.
 */
#pragma once

#include <stdbool.h>

enum wanted_access {
    WANT_READ, /* or run */
    WANT_WRITE,
    WANT_CONNECT,
};

/* What stands in the step's way. */
enum obstacle {
    OBSTACLE_ABSENT, /* no rule shows the path, or shows it writable */
    OBSTACLE_HIDE,
    OBSTACLE_GUARD,          /* give the guarded path, not one beneath it */
    OBSTACLE_WORKSPACE_MODE, /* it lies in a workspace that is read-only or not shown */
};

enum credentials {
    CREDENTIALS_NONE,
    CREDENTIALS_BENEATH, /* the path holds a store that exists */
    CREDENTIALS_HERE,    /* it is a store or lies in one */
    CREDENTIALS_OF_SBX,  /* sbx's own state, which no flag grants */
};

struct advice {
    /* NULL where no flag would do, or only one for "/" or the whole home. */
    const char *flag; /* for pasting into a shell: "--read '/srv/my data'" */
    bool credential;
    const char *warning; /* with `credential`: it must be said wherever `flag` is */
};

/* For a path that does not exist yet, the advice is about its nearest existing folder. */
struct advice advice_for(const char *path, enum wanted_access wanted, enum obstacle obstacle);

enum credentials advice_credentials(const char *path);
/* The part of that which goes by the path's text alone, and is cheap. */
bool advice_is_named_as_store(const char *path);

/* One word for a shell, in single quotes if it needs any. */
const char *advice_quote(const char *word);
