/* Confines a child that parses what a step wrote. By seccomp alone, so it needs no Landlock. */
#pragma once

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/syscall.h>

/* A rule that allows one system call. */
#define ALLOW(call)                                        \
    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_##call, 0, 1), \
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)

/*
 * The rules start with the call's number loaded. A call that they do not decide gives ENOSYS. The
 * process ends after a minute. Returns -1 and errno.
 */
int child_filter_install(const struct sock_filter *rules, size_t count);
/* The process can then read files, use the descriptors that it has, and exec git. */
int child_filter_install_read_only(void);
