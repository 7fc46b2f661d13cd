/*
 * `sbx-background`. When a step in a box leaves processes behind, a fork of its supervisor stays
 * with them. It enforces their limits, serves their trapped system calls and drains their output.
 * It holds their executor's socket, so if it is killed, so are they.
 */
#pragma once

#include "broker/listener.h"
#include "supervisor/box/client.h"
#include "supervisor/box/session_watch.h"
#include "supervisor/limits.h"

/*
 * In that fork, which has taken the terminal and the signals out of the loop. If the step has an
 * executor of its own, this is the supervisor itself, and `fork` goes on to report the step's end.
 * Otherwise that is 0.
 */
__attribute__((noreturn)) void background_main(struct box_client *box, struct limit_watch *limits,
                                               struct listener *listener,
                                               struct session_watch *session, const char *command,
                                               int tether, pid_t fork);
