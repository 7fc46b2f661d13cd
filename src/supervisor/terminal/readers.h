/*
 * Whether a step is waiting for its terminal. Input cannot be put back, so what is typed stays in
 * the caller's terminal until then. A step that misleads these gains nothing: it could just read.
 */
#pragma once

#include "util/process_list.h"

/* Whether a process is blocked in read(). `slave` must not block. */
bool readers_blocked(int slave);
/* Whether one is in select(), poll() or epoll_wait() for it, or may be. */
bool readers_polling(const struct step_view *step, int master);
