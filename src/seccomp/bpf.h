/* Writes a classic BPF program for seccomp(2), in the arena. */
#pragma once

#include "seccomp/filters.h"
#include "util/arena.h"

#include <linux/seccomp.h>

typedef LIST(struct sock_filter) program;

#define AT(member) offsetof(struct seccomp_data, member)

static inline void load(program *ops, size_t offset)
{
    list_push(ops, {BPF_LD | BPF_W | BPF_ABS, 0, 0, (uint32_t)offset});
}

/* `yes` and `no` are how many instructions to skip. */
static inline void jump(program *ops, uint16_t test, uint32_t value, size_t yes, size_t no)
{
    list_push(ops, {BPF_JMP | test | BPF_K, (uint8_t)yes, (uint8_t)no, value});
}

static inline void answer(program *ops, uint32_t action)
{
    list_push(ops, {BPF_RET | BPF_K, 0, 0, action});
}

/* With the call's number loaded. */
static inline void answer_call(program *ops, int call, uint32_t action)
{
    jump(ops, BPF_JEQ, call, 0, 1);
    answer(ops, action);
}

static inline void check_architecture(program *ops)
{
    load(ops, AT(arch));
    jump(ops, BPF_JEQ, filter_architecture, 1, 0);
    answer(ops, SECCOMP_RET_KILL_PROCESS);
}

static inline struct sock_fprog finished(const program *ops)
{
    return (struct sock_fprog){(unsigned short)ops->count, ops->items};
}
