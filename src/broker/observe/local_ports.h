/*
 * A step's localhost is its own, so a connection meant for a server on the host is refused with no
 * word from the proxy. This tells that case from the kernel's lists of listening sockets, and
 * connects to nothing.
 */
#pragma once

#include "broker/observe/causes.h"

/* The port of localhost that a trapped connect() names, or 0. */
uint16_t local_port_of(const struct call *call);
/* Whether the host has a server on that port, and the sandbox has had none when this was asked. */
bool local_port_is_missed(const struct listener *listener, uint16_t port);
/* With a NULL target if the policy allows or mutes it. */
struct refusal local_port_refusal(const struct listener *listener, uint16_t port);
