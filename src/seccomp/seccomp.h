/* Seccomp filters. Installing one also sets no-new-privileges. */
#pragma once

#include "policy.h"
#include "seccomp/filters.h"

#include <linux/filter.h>
#include <sys/syscall.h>

/* Linux 6.6, with one number on every architecture. */
#ifndef SYS_fchmodat2
#define SYS_fchmodat2 452
#endif

/* The step's program, in the arena: the policy's own rules, then the built-in allowlist. */
struct sock_fprog seccomp_step_program(const struct policy *policy);
int seccomp_install(const struct sock_fprog *program, struct error *error);
/*
 * For root's step: no call may make a file setuid or setgid. Unless chmod is held for the
 * supervisor (broker/permissions.c), that goes for folders too.
 */
int seccomp_bar_setid(bool chmod_is_held, struct error *error);

/* For seccomp_install(): the filter of a network helper, as seccomp/proxy_calls.h names it. */
#define HELPER_FILTER(name)                                     \
    (&(struct sock_fprog){(unsigned short)name##_filter_length, \
                          (struct sock_filter *)name##_filter})
