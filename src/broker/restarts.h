/*
 * Keeps signals from failing held calls. Until the supervisor takes a held call, a signal can
 * withdraw it, and if the handler lacks SA_RESTART then mkdir() or chmod() fails with EINTR, which
 * outside it never does. So rt_sigaction is held too, and a process that installs such a handler
 * is given to the restarter (broker/restarter.h). No other process is traced.
 */
#pragma once

#include "broker/listener.h"

/* It looks at what the others hold, so it is made last. NULL if they hold only rare arguments. */
struct call_service *restarts_new(const struct listener *listener);
