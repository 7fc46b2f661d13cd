/*
 * The network of a step or box, as the supervisor runs it. The sandbox's network namespace has no
 * way out but sockets that the proxy listens on. This side starts the proxy, and decides and
 * connects for it. It never reads a step's bytes.
 *
 * In a sandbox with no namespace, the broker brings the proxy its clients (broker/sockets/).
 */
#pragma once

#include "audit/denial.h"
#include "net/dial/traffic.h"
#include "policy.h"
#include "util/buffer.h"
#include "util/channel.h"
#include "util/loop.h"

struct egress;

/*
 * Before the step starts: copies the policy's rules and the caller's proxy variables, and takes the
 * host's ports that it publishes. `private_root` is the spec's. Returns NULL on failure.
 */
struct egress *egress_open(struct loop *loop, const struct policy *policy, const char *private_root,
                           struct denials *denials, struct error *error);
/* Takes over the descriptors from netns_setup(), or with no namespace both ends of a channel. */
int egress_start(struct egress *egress, struct channel_fds *listeners, struct error *error);

/*
 * For each step that joins a live box, with the bytes of network_rules_pack(). Its rules replace
 * the box's if it names any, or if its ambient ones are not those last seen; network_rules_merge()
 * says what stays. On return, no connection that they refuse is open. On failure the old rules
 * stand, unless the error says that the box has lost its network.
 */
int egress_change(struct egress *egress, const void *packed, size_t length, struct error *error);
/* The same for `sbx policy allow`, whose own proxy variables and ambient rules do not count. */
int egress_amend(struct egress *egress, const void *packed, size_t length, struct error *error);
/* Takes over the channel of a step that asks (net/dial/approval.h). Returns -1 and errno. */
int egress_add_approver(struct egress *egress, int channel);
/* The [network] part of the policy in force, until the next change. */
const struct policy *egress_policy(const struct egress *egress);
/* Adds "HOST:INSIDE " for each port that is published now. */
void egress_list_published(const struct egress *egress, struct buffer *out);

/* `spent`, unless it is NULL, runs from the loop when `upload` or `download` is overrun. */
void egress_watch_budget(struct egress *egress, void (*spent)(void *context, enum limit_kind kind),
                         void *context);
/* The budget that was overrun, told or not, or LIMIT_KINDS. Also after egress_stop(). */
enum limit_kind egress_spent_budget(struct egress *egress);

/* For the share of one step of a box. */
struct traffic *egress_traffic(struct egress *egress);
/* All that has passed. Complete after egress_stop(). */
const struct traffic_share *egress_totals(const struct egress *egress);

/*
 * Once the step is gone: runs the loop until its last bytes have left, then ends and reaps the
 * helpers. Nothing else may be left in the loop.
 */
void egress_stop(struct egress *egress);
