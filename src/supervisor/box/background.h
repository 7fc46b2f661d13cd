/*
 * When a step in a box leaves processes behind, a child of its supervisor stays with them. It keeps
 * their limits, and drains their output. If it is killed, so are they.
 */
#pragma once

#include "broker/listener.h"
#include "supervisor/limits.h"
#include "supervisor/venue.h"

/* In that child, which has taken the terminal and the signals out of the loop. See step.h for
 * `tether`. */
__attribute__((noreturn)) void linger(struct venue *venue, struct limit_watch *limits,
                                      struct listener *listener, struct watch *reports, int tether);
