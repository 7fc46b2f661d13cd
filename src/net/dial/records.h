/*
 * What a sandbox with no network namespace knows of its own network: which servers are its own, and
 * which addresses lead to its proxy. A box has a broker for each step and the proxy in its daemon,
 * so this lies in files, in a folder beside the private root that no step sees.
 */
#pragma once

#include "net/parse/host.h"
#include "policy.h"

#include <linux/inet_diag.h>

/* The folder, in the arena. The first record makes it. */
const char *records_folder(const char *private_root);

/* Returns -1 and errno. */
int records_put(const char *folder, const char *key, uint64_t value);
bool records_have(const char *folder, const char *key, uint64_t value);

/* Takes note of a TCP socket of the step's that listens. Returns -1 and errno. */
int records_add_server(const char *folder, int socket);
/* Whether a listener that the kernel has described is one of those. */
bool records_have_server(const char *folder, const struct inet_diag_msg *listener);
/*
 * Asks the kernel which listener a connection to a loopback address would reach. Returns its
 * SO_COOKIE if it is the sandbox's own, and otherwise 0.
 */
uint64_t records_find_server(const char *folder, const struct target *place);

/* Stores the rules for addresses. With `asks`, the user may allow any. Returns -1 and errno. */
int records_set_routes(const char *folder, const struct policy *policy, bool asks);
/*
 * Whether a connection is to be led to the proxy, which then decides on it. Any other fails at
 * once, as it would with no route. [::1] becomes 127.0.0.1 where a rule for "localhost" covers it.
 */
bool records_have_route(const char *folder, struct target *target);
