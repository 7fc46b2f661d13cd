#pragma once

/*
 * Has nftables send every TCP connection that leaves the step's own addresses to REDIRECT_PORT, and
 * refuse any other packet that does. `netfilter` is a netlink socket inside. Returns -1 and errno.
 */
int redirect_install(int netfilter, int family);
