/* Whether a step could read and write a path, and why, from its spec alone: for `policy why`. */
#pragma once

#include "audit/advice.h"
#include "plan/spec.h"

struct access {
    bool allowed;
    const char *why;      /* "it is hidden"; NULL where there is nothing to add to `allowed` */
    struct origin origin; /* `file` is NULL where no rule decides */
    struct advice advice; /* of a refusal */
};

struct path_access {
    const char *path; /* where the step's own lookup ends, past the links that it sees */
    const struct mount *mount;
    struct access read, write;
};

/* `path` is absolute, and spelled as the step would spell it. */
int path_access_of(const struct policy *policy, const struct workspace *workspace,
                   const struct spec *spec, const char *path, struct path_access *result,
                   struct error *error);
