/*
 * Diagnoses a failed probe: from the feature, the errno and the host's settings to the likely
 * cause, and what the user can do about it. No I/O.
 */
#pragma once

#include "doctor/host_info.h"

/* Features that fail for the same reasons share a kind. */
enum feature_kind {
    FEATURE_USER_NAMESPACE,
    FEATURE_CAPABILITIES,
    FEATURE_NAMESPACE,
    FEATURE_MOUNT,
    FEATURE_PROC,
    FEATURE_SECCOMP,
    FEATURE_LANDLOCK,
    FEATURE_PROCESS_LIMIT,
    FEATURE_REDIRECT,
    FEATURE_CGROUP,
    FEATURE_STATE,
    FEATURE_STAGE_DISK,
    FEATURE_YAMA,
    FEATURE_GVISOR,
    FEATURE_STEP,
};

struct feature {
    enum feature_kind kind;
    const char *option; /* that builds it into a kernel, or NULL */
    const char *limit;  /* of a namespace: its word in user.max_*_namespaces */
    int since;          /* the first kernel that has it, if later than the oldest that sbx needs */
};

/* All are NULL if the error has to speak for itself. */
struct cure {
    const char *id; /* stable, for programs */
    const char *cause, *advice;
    const char *command; /* one line for a shell, which ends the advice; or NULL */
};

/* `code` is the errno of the failure. */
struct cure cure_find(const struct feature *feature, int code, const struct host_info *host);

/* The advice and its command as one line. */
const char *cure_text(const struct cure *cure);
