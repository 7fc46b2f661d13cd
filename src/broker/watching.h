/* `watch`: logs the programs that a step runs, and the files that it writes and reads. */
#pragma once

#include "broker/listener.h"

/* NULL if it is off. */
struct call_observer *watching_new(const struct listener *listener);
