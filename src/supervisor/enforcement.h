/* Decides how each limit is held: by a cgroup, by a fixed ceiling, or by polling. */
#pragma once

#include "backend/namespace/init.h"
#include "supervisor/box/client.h"
#include "supervisor/limits/cgroup.h"

enum holder {
    HELD_NOT,
    HELD_BY_CEILING, /* an rlimit, a tmpfs's size, an affinity, or a count that sbx keeps exactly */
    HELD_BY_CGROUP,
    HELD_BY_POLLING,
};

struct enforcement {
    enum holder holders[LIMIT_KINDS];
    struct cgroup cgroup; /* the caller removes it, also after a failure */
};

/*
 * Fills in the job, and adds to `policy` the system calls that would get round a limit. `client` is
 * NULL outside a box.
 */
int enforcement_plan(struct policy *policy, struct init_job *job, const struct box_client *client,
                     struct enforcement *enforcement, struct error *error);
/* What holds for a box as a whole. */
void enforcement_plan_box(const struct policy *policy, struct init_job *job);

/* As --result spells it, or NULL. */
const char *holder_name(enum holder holder);
