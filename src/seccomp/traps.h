/*
 * A second, small seccomp filter, which traps chosen calls: the kernel suspends each until a
 * listener outside has answered (seccomp_unotify(2), broker/listener.h). The main filter's refusals
 * come first.
 *
 * The kernel tells nobody of those. To explain them, this filter traps what the main one would
 * refuse, the main one stands back, and the listener gives the answer. That rests on registers
 * alone, which the step cannot change meanwhile, and with no listener such a call fails too.
 */
#pragma once

#include <linux/filter.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct trapped_call {
    int number;
    /* Unless `bits` is 0, it is trapped only if the argument has one (`if_set`), or has none. */
    unsigned argument;
    uint32_t bits;
    bool if_set;
    bool if_equal; /* instead: only if the argument is exactly `bits` */
};

/* Plain data. A zeroed one asks for nothing. */
struct traps {
    struct trapped_call calls[128];
    size_t count;
    /* Unless it is 0, rt_sigaction is trapped for each signal that has no bit here. */
    uint32_t untrapped_signals;
    int missing[2]; /* calls that answer ENOSYS */
    size_t missing_count;
    bool bars_write_leases; /* and delegations: both answer EINVAL, as where there are none */
    bool traps_refusals;
    bool enforces;    /* no listener of the step's own may take the calls over */
    bool is_required; /* the command must not start without a listener */
};

void traps_add(struct traps *traps, struct trapped_call call);
/* Has a call answer as on a kernel that lacks it. */
void traps_pretend_missing(struct traps *traps, int number);

/* A process can be under one listener only, and something around sbx may hold that. */
bool traps_are_available(void);

/* The filter that traps, or an empty one. `whole` is the main filter, if refusals are trapped. */
struct sock_fprog traps_filter(const struct traps *traps, const struct sock_fprog *whole);
/* What is left of the main filter to install after that. */
struct sock_fprog traps_remaining_filter(const struct traps *traps, const struct sock_fprog *whole);

/* What a main filter answers to a call, as the kernel would work it out. */
uint32_t seccomp_verdict(const struct sock_fprog *filter, int number, const uint64_t arguments[6]);
