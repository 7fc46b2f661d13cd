/* Decides how each limit is enforced: by a cgroup, by a fixed ceiling, or by polling. */
#pragma once

#include "backend/backend.h"
#include "box/limits.h"
#include "supervisor/limits/cgroup.h"

enum enforcer {
    ENFORCED_NOT,
    ENFORCED_BY_CEILING, /* an rlimit, a tmpfs's size, an affinity, or a count that sbx keeps */
    ENFORCED_BY_CGROUP,
    ENFORCED_BY_POLLING,
};

struct enforcement {
    enum enforcer by[LIMIT_KINDS];
    bool is_of_box[LIMIT_KINDS];   /* the step has no tighter one, so its box does it all */
    struct cgroup cgroup;          /* the caller removes it, also after a failure */
    struct sandbox_limits sandbox; /* outside a box */
    syscall_rule_list syscalls;    /* answers for the calls that would get round a limit */
};

/* How a live box enforces the limits that it was created with. It holds no pointer. */
struct box_enforcement {
    struct box_limits limits;
    enum enforcer by[LIMIT_KINDS];
    cpu_set_t cpus;     /* that all its steps share, if `cores` has no cgroup */
    bool writes_host;   /* its steps can write to folders that its disk quota does not cover */
    bool is_over_quota; /* when the latest step came */
};

struct step;

/* Fills in the step's `enforcement`, and the limits of its command's own process. */
int enforcement_plan(struct step *step, struct error *error);
/* The limits on a box as a whole. The caller has filled in `plan->limits`, and zeroed the rest. */
int enforcement_plan_box(const struct policy *policy, const struct spec *spec,
                         struct box_enforcement *plan, struct cgroup *cgroup,
                         struct sandbox_limits *limits, struct error *error);

/* As --result spells it, or NULL. */
const char *enforcer_name(enum enforcer enforcer);
