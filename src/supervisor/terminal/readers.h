/*
 * Finds out whether a step is waiting for its terminal, from /proc/PID/syscall. Input cannot be put
 * back, so what is typed stays in the caller's terminal until then. A step that misleads these
 * functions gains nothing, since it could just read.
 */
#pragma once

#include "util/process_list.h"

/* Whether a process is blocked in read(). `slave` must not block. */
bool readers_blocked(int slave);
/* Whether one is in select(), poll() or epoll_wait() for it, or may be. */
bool readers_polling(const struct step_view *step, int master);
