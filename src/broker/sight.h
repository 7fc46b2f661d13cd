/* What a path leads to inside a running step: util/resolve.h, as the step would see it. */
#pragma once

#include <stdbool.h>
#include <sys/stat.h>

struct sight {
    const char *path;    /* with no link that could be followed; where it is or would be */
    const char *reached; /* the longest part of it that was found; the rest describes that */
    struct stat status;
    bool exists;
    bool is_direct; /* known to have no link on the way */
    bool is_read_only, is_mount;
    bool is_in_store; /* sbx made it: a private or empty folder, or a stand-in */
    bool is_stand_in; /* for something hidden */
};

/*
 * `path` is absolute. Results are in the arena. Returns -1 where there is nothing to say: the path
 * loops, leads through a file, or into /proc, whose links mean something else to each process.
 */
int sight_of(int root, const char *path, bool follows, struct sight *sight);
/* Whether all but the last name of the path is there. */
bool sight_has_folder(const struct sight *sight);
