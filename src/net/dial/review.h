/* After a box's rules have changed: ends the open connections that the new ones would refuse. */
#pragma once

#include "net/dial/dialer.h"
#include "net/dial/publish.h"

/*
 * Has the proxy show its sockets, and waits for that. Returns -1 if it did not show them all, and
 * only its death then ends them.
 */
int review_connections(struct ipc *proxy, struct dialer *dialer, const struct publisher *publisher);
