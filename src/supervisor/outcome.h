/* How a step ended: the one source of the exit code and of --result. */
#pragma once

#include "audit/denial.h"
#include "audit/log.h"
#include "policy.h"

#include <string.h>

struct alarm {
    const char *kind, *text;
};

struct outcome {
    char id[STEP_ID_SIZE];
    int exit;               /* the command's own code, 126 or 127; -1 if there is none */
    int signal;             /* that killed the command, or 0 */
    const char *stopped;    /* the key of the limit that fired, or NULL */
    const char *stop_text;  /* what to say of that, if it is not the usual */
    bool is_stopped_by_box; /* and with it every other process there */
    const char *error;      /* why the command did not start, or why sbx lost it; or NULL */
    uint64_t wall_ms, cpu_ms, memory_peak;
    uint64_t uploaded, downloaded;
    const char *top_upload_target;     /* HOST:PORT, or NULL */
    const char *published;             /* from egress_list_published(), or NULL */
    const char *enforced[LIMIT_KINDS]; /* NULL where none is set */
    const char *why_unchecked;         /* if `checked = auto` wanted checked writes in vain */
    const char *isolation;             /* the back end's name, once it is known */
    const char *image;                 /* the id of one of the store, or NULL */
    bool is_checked;
    bool has_run;        /* the command was started, and its end was heard */
    bool is_wanted;      /* by --result, so that the peak of memory is worth sampling */
    int result_fd;       /* which a process that outlasts the step must not keep */
    bool has_background; /* in a box: processes are left, and a child looks after them */
    struct denials denials;
    LIST(struct alarm) alarms;
    string_list masked; /* files under a default mask, from the workspace */
    string_list held;   /* from the workspace, or absolute */
    json_t *leftovers;  /* the members `kept` and `discarded` of --result, or NULL */
};

/* The first reason to stop a step is the one that is told, but no other hides a tripwire. */
static inline bool outcome_takes_stop(const struct outcome *outcome, const char *key)
{
    return !outcome->stopped || strcmp(key, "tripwire") == 0;
}
