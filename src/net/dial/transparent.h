/*
 * Makes addresses inside lead to the proxy, for programs that know nothing of proxies. With
 * nftables, one listener takes every port and leaves them all free for the step's own servers.
 * Without it, each address gets a listener on each port that a rule names.
 */
#pragma once

#include "net/dial/netns.h"
#include "policy.h"
#include "util/channel.h"

/* What has been set up in one namespace. The owner fills in `netns`, and zeroes the rest. */
struct transparent {
    struct netns *netns;             /* NULL in init */
    bool tried[2], redirected[2];    /* IPv4, IPv6 */
    struct channel_fds kept;         /* copies of the listeners that stand for a rule */
    bool is_wanted[CHANNEL_MAX_FDS]; /* which of them the rules being set up need too */
};

/* Routes the stub's pool, and returns the listener that nftables feeds; or -1 and errno. */
int transparent_redirect(struct netns *netns, struct error *error);

/*
 * The two halves of setting up a policy's rules for addresses. Both add the listeners that are not
 * kept yet. The first changes nothing else, and the second cannot fail.
 */
int transparent_for_loopback(struct transparent *transparent, const struct policy *policy,
                             struct channel_fds *listeners, struct error *error);
void transparent_for_blocks(struct transparent *transparent, const struct policy *policy,
                            struct channel_fds *listeners);
/* Routes every address, as the rule `*` does, so that the user can be asked about any. */
void transparent_for_asking(struct transparent *transparent, struct channel_fds *listeners);
/* After both, in a live box: takes away what only the old rules needed. */
void transparent_retire(struct transparent *transparent, const struct policy *old,
                        const struct policy *policy);
/* Takes note of a TCP listener at `place`, added here or in init. Returns -1 and errno. */
int transparent_keep(struct transparent *transparent, int listener, struct target place);

/* Without nftables: adds the listeners for a name that the stub has given `target->address`. */
void transparent_for_name(struct netns *netns, const struct policy *policy,
                          const struct target *target, struct channel_fds *listeners);
