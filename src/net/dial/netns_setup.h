/*
 * What a step finds in its new network namespace: loopback, the listeners of the proxy and the DNS
 * stub, and the variables that point programs at the proxy.
 */
#pragma once

#include "policy.h"
#include "util/channel.h"

/*
 * Called by init while it has its capabilities. Brings up loopback and opens the descriptors that
 * the supervisor hands to egress_start().
 */
int netns_setup(const struct policy *policy, struct channel_fds *listeners, struct error *error);

/* Which loopback addresses go through the proxy. A step's variables depend on nothing else. */
enum proxied_loopback {
    PROXIED_4 = 1,
    PROXIED_6 = 2,
    PROXIED_OWN = 4, /* the address that the machine's name has inside */
    PROXIED_NAME = 8,
};
enum proxied_loopback proxied_loopback(const struct policy *policy);

/* Appends NAME=VALUE for each proxy variable that a step gets. */
void netns_proxy_variables(enum proxied_loopback proxied, string_list *variables);
