/*
 * Seccomp filters (seccomp(2)): classic BPF programs by which the kernel refuses system calls. A
 * step's is an allowlist, so a call that is newer than sbx answers ENOSYS, as on an older kernel.
 */
#pragma once

#include "policy.h"
#include "seccomp/filters.h"

#include <linux/filter.h>
#include <sys/syscall.h>

/* Linux 6.6, with one number on every architecture. */
#ifndef SYS_fchmodat2
#define SYS_fchmodat2 452
#endif

/* What a step's filter depends on. */
struct filter_rules {
    syscall_rule_list syscalls;
    bool as_root, nested;
    bool shares_namespaces; /* the step has the host's processes, network and IPC around it */
};

static inline struct filter_rules filter_rules_of(const struct policy *policy)
{
    return (struct filter_rules){policy->syscalls, policy->as_root, policy->nested,
                                 policy->isolation == ISOLATION_LANDLOCK};
}

/* The step's program, in the arena: its own rules, then the built-in allowlist. */
struct sock_fprog seccomp_step_program(const struct filter_rules *rules);
/*
 * A second one for root's step: no call may make a file setuid or setgid. Unless chmod is trapped
 * (broker/permissions.c), that goes for folders too.
 */
struct sock_fprog seccomp_setid_program(bool chmod_is_trapped);

/* These also set no-new-privileges. */
int seccomp_install(const struct sock_fprog *filter, struct error *error);

/* For seccomp_install(): the filter of a network helper, as seccomp/proxy_calls.h names it. */
#define HELPER_FILTER(name)                                     \
    (&(struct sock_fprog){(unsigned short)name##_filter_length, \
                          (struct sock_filter *)name##_filter})
