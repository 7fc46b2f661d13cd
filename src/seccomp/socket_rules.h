/*
 * The filter's rules on sockets for a step in the host's network namespace. They close the ways
 * past the broker (broker/sockets/sockets.h), and no profile lifts them.
 */
#pragma once

#include "seccomp/bpf.h"

void socket_rules_add(program *ops);
