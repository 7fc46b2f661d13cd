/* --explain: reports refused paths and system calls as denials. */
#pragma once

#include "broker/listener.h"

/* NULL if it is off. */
struct call_observer *refusals_new(const struct listener *listener);
