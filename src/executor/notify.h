/*
 * A second, small seccomp filter that holds chosen calls until the supervisor has seen them
 * (broker/listener.h). It helps and observes, and the main filter's refusals come first.
 *
 * The kernel tells nobody of those. To explain them, this filter holds what the main one would
 * refuse, the main one stands back, and the supervisor gives its answer. That rests on registers
 * alone, which the step cannot change meanwhile, and with no supervisor such a call fails too.
 */
#pragma once

#include "util/error.h"

#include <linux/filter.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct held_call {
    int number;
    /* Unless `bits` is 0, it is held only if an argument has one of them, or only if it has none.
     */
    unsigned argument;
    uint32_t bits;
    bool if_set;
    bool if_equal; /* instead: only if the argument is exactly `bits` */
};

/* Plain data. A zeroed one asks for nothing. */
struct notify {
    struct held_call calls[80];
    size_t count;
    uint32_t unheld_signals; /* unless 0, rt_sigaction is held for each signal with no bit here */
    int missing[2];          /* calls that answer ENOSYS */
    size_t missing_count;
    bool bars_write_leases; /* and delegations: both answer EINVAL, as where there are none */
    bool holds_refusals;
    bool enforces;    /* no listener of the step's own may take the calls over */
    bool is_required; /* the command must not start without a listener */
};

void notify_hold(struct notify *notify, struct held_call call);
/* Has a call answer as on a kernel that lacks it. */
void notify_pretend_missing(struct notify *notify, int number);

/* A process can be under one listener only, and something around sbx may hold that. */
bool notify_is_available(void);

/*
 * In the command's own process, which may be a child of vfork. It sends REPORT_LISTENER, with a
 * file of the main filter if refusals are held, and then the listener. A listener
 * that is taken or unknown is an error only if it is required: the report says why.
 * `*filter` is the main filter, and becomes what is left of it to install. Returns 1 if calls are
 * held, 0 if none is, or -1.
 */
int notify_install(const struct notify *notify, struct sock_fprog *filter, int channel,
                   struct error *error);

/* What a main filter answers to a call, as the kernel would work it out. */
uint32_t notify_verdict(const struct sock_fprog *filter, int number, const uint64_t arguments[6]);
