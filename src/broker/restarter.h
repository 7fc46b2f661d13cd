/*
 * The restarter: a helper that traces the processes whose signal handlers could fail a held call
 * (broker/restarts.h). A tracer sees a signal before its handler runs, and can change the code
 * with which the interrupted call returned to the one that always restarts it.
 *
 * All threads of such a process are traced, and its forks, until they call execve. A thread can
 * have one tracer only, so the restarter gives up any that the step wants to trace itself.
 */
#pragma once

#include "broker/listener.h"

/* Elsewhere the kernel settles how a call restarts before a tracer hears of the signal. */
#ifdef __x86_64__
#define RESTARTER_IS_POSSIBLE true
#else
#define RESTARTER_IS_POSSIBLE false
#endif

/*
 * The life of a fork of the supervisor. `channel` brings a `struct call` for each
 * rt_sigaction that installs such a handler, and for each ptrace that begins tracing. The restarter
 * answers them. It ends with the channel, which lets go of every thread.
 */
int restarter_run(const struct listener *listener, int channel);
