/* Where profiles come from: files, the folders in which names are looked up, and the binary. */
#pragma once

#include "util/arena.h"

#include <sys/types.h>

struct source {
    const char *label; /* in messages: the path, or a built-in profile's name */
    const char *path;  /* absolute; NULL for a built-in profile */
    const char *bytes;
    size_t length;
    dev_t device;
    ino_t inode;
    bool is_regular; /* a file that a step could change, and not a pipe */
};

/* profiles/NAME.ini, which the build compiles in. */
struct builtin_profile {
    const char *name;
    const char *text;
    size_t length;
};

extern const struct builtin_profile builtin_profiles[];
extern const size_t builtin_profile_count;

enum source_flags {
    SOURCE_OPTIONAL = 1, /* a missing file gives 0 */
    SOURCE_PIPE = 2,     /* as from -p <(...) */
    SOURCE_BUILTIN = 4,  /* look at no disk */
};

/* These return 1 with a source. */
int source_read(const char *path, int flags, struct source *source, struct error *error);
/* `asking` is passed over, so that a user's profile can include the one that it replaces. */
int source_look_up(const char *name, const struct source *asking, int flags, struct source *source,
                   struct error *error);

/* Whether a value of -p or include is a path and not a name. */
bool source_is_path(const char *word);
bool source_same(const struct source *a, const struct source *b);

struct named_profile {
    const char *name;
    const char *path; /* NULL for a built-in one */
};

typedef LIST(struct named_profile) named_profiles;

/* Every name that source_look_up() finds, in order of name. */
named_profiles source_list(void);
