/*
 * Asks the kernel's routing table whether an address is this machine's own, which only a rule for
 * that very address may open. It asks each time, since addresses come and go.
 */
#pragma once

#include "net/parse/address.h"

/*
 * Returns 1 if it is this machine's own, 0 if not, or -1 and errno. `*netlink` starts as -1 and
 * keeps a socket for later calls.
 */
int route_is_local(int *netlink, const struct address *address);
