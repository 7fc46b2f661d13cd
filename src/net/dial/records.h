/*
 * What a sandbox with no network namespace knows of its own network: which servers are its own, and
 * which addresses lead to its proxy. A box has a broker for each step and the proxy in its daemon,
 * so this lies in files, in a folder beside the private root that no step sees.
 */
#pragma once

#include "net/parse/host.h"
#include "policy.h"

#include <linux/inet_diag.h>
#include <sys/types.h>

/* The folder, in the arena. The first record makes it. */
const char *records_folder(const char *private_root);

/* Returns -1 and errno. */
int records_put(const char *folder, const char *key, uint64_t value);
/* Returns 0 if there is none. */
uint64_t records_get(const char *folder, const char *key);

/*
 * Takes note of a TCP socket of the step's that listens. The step knows it by `port`, whichever it
 * has on the host. Returns -1 and errno.
 */
int records_add_server(const char *folder, int socket, uint16_t port);
/* That port, for a listener that the kernel has described; 0 if it is not the sandbox's. */
uint16_t records_port_inside(const char *folder, const struct inet_diag_msg *listener);

struct own_server {
    uint64_t cookie; /* its SO_COOKIE; 0 if there is none */
    uint16_t port;   /* on the host */
};

/* The sandbox's listener for a loopback address and a port inside. The kernel confirms it. */
struct own_server records_find_server(const char *folder, const struct target *place);
/*
 * For a socket that one of the sandbox's servers has accepted: its own end, with the port inside.
 * Port 0 for any other. This goes through the kernel's whole table of connections.
 */
struct target records_find_accepted(const char *folder, int family, ino_t inode);

/* Stores the rules for addresses. With `asks`, the user may allow any. Returns -1 and errno. */
int records_set_routes(const char *folder, const struct policy *policy, bool asks);
/*
 * Whether a connection is to be led to the proxy, which then decides on it. Any other fails at
 * once, as it would with no route. [::1] becomes 127.0.0.1 where a rule for "localhost" covers it.
 */
bool records_have_route(const char *folder, struct target *target);
