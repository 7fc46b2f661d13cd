/* Puts rules in force: a step's own, and those of each step that joins a live box. */
#include "net/dial/egress_state.h"
#include "net/dial/review.h"
#include "util/fd.h"

/* Opens the channel for new terms, unless the proxy's account goes on as it is. */
static int draft_budget(const struct policy *old, const struct policy *policy,
                        const struct network_update *update, int ends[2], struct error *error)
{
    uint64_t upload = policy->limits[LIMIT_UPLOAD].value,
             download = policy->limits[LIMIT_DOWNLOAD].value;
    struct budget_terms terms = {
        .bytes = {[UPLOAD] = upload, [DOWNLOAD] = download},
        .turns_an_hour = policy->limits[LIMIT_RATE].value,
        .restarts = {[UPLOAD] = update->names_upload || upload != old->limits[LIMIT_UPLOAD].value,
                     [DOWNLOAD] =
                         update->names_download || download != old->limits[LIMIT_DOWNLOAD].value},
    };

    if (!terms.restarts[UPLOAD] && !terms.restarts[DOWNLOAD] &&
        terms.turns_an_hour == old->limits[LIMIT_RATE].value)
        return 0;
    return allowance_draft(&terms, ends, error);
}

static void adopt_budget(struct egress *egress, int ends[2])
{
    if (ends[0] < 0)
        return;
    if (allowance_adopt(&egress->allowance, ends) < 0)
        egress_lose(egress, "cannot watch the network's limits");
    else if (egress->proxy_pid)
        allowance_deliver(&egress->allowance, &egress->proxy);
}

static void decide_by(struct egress *egress, struct network_rules *rules)
{
    egress->dialer.rules = egress->rules = rules;
    egress->dialer.changes++;
    egress->activation.policy = &rules->policy;
    inspector_set_rules(rules);
}

int egress_first_rules(struct egress *egress, const struct policy *policy, struct error *error)
{
    static const struct policy none;
    BUFFER(packed, NETWORK_RULES_MAX);
    struct network_update update;
    struct network_rules *rules;
    int budget[2] = {-1, -1};

    network_rules_pack(policy, &packed);
    if (packed.full)
        return fail(error, "out of memory for the network's rules");
    if (network_update_read(packed.data, packed.length, &update, error) < 0 ||
        !(rules = network_rules_unpack(&update, error)))
        return -1;
    decide_by(egress, rules);
    egress->ambient = update.ambient;
    if (publish_apply(&egress->publisher, &rules->policy, error) < 0 ||
        draft_budget(&none, policy, &update, budget, error) < 0)
        return -1;
    adopt_budget(egress, budget);
    return *egress->lost_because ? fail(error, "%s", egress->lost_because) : 0;
}

/* What a listener on [::1] stands for depends on the rules, so each is handed over again. */
static int renew_listeners(struct egress *egress, struct channel_fds *added)
{
    const struct channel_fds *held = &egress->transparent.held;

    for (size_t i = 0; i < held->count; i++) {
        int copy = fcntl(held->items[i], F_DUPFD_CLOEXEC, 0);
        if (copy < 0 || activation_add_inside(&egress->activation, copy) < 0)
            return -1;
    }
    return egress_take_listeners(egress, added);
}

void egress_review(struct egress *egress)
{
    if (egress->proxy_pid &&
        review_connections(&egress->proxy, &egress->dialer, &egress->publisher) < 0)
        egress_lose(egress, "the proxy did not account for its connections");
}

int egress_add_approver(struct egress *egress, int channel)
{
    struct channel_fds added = {.count = 0};

    if (approvals_add(&egress->dialer.approvals, channel) < 0)
        return -1;
    /* A sandbox that has yet to start lays these routes itself. */
    if (egress->netns.namespace >= 0)
        transparent_for_asking(&egress->transparent, &added);
    int result = egress_take_listeners(egress, &added);
    channel_close_fds(&added);
    return result;
}

/* Past the last point at which the old rules could stand. What fails here ends the network. */
static void commit(struct egress *egress, struct network_rules *rules, struct channel_fds *added,
                   int budget[2])
{
    struct network_rules *old = egress->rules;

    decide_by(egress, rules);
    publish_watch(&egress->publisher);
    transparent_for_blocks(&egress->transparent, &rules->policy, added);
    transparent_retire(&egress->transparent, &old->policy, &rules->policy);
    network_rules_free(old);
    if (renew_listeners(egress, added) < 0)
        egress_lose(egress, "cannot hand the proxy its ports");
    else
        adopt_budget(egress, budget);
    egress_review(egress);
}

static int replace_rules(struct egress *egress, const struct network_update *update,
                         struct error *error)
{
    struct network_rules *rules = network_rules_unpack(update, error);
    struct channel_fds added = {.count = 0};
    int budget[2] = {-1, -1};
    bool is_ready =
        rules && draft_budget(&egress->rules->policy, &rules->policy, update, budget, error) == 0 &&
        transparent_for_loopback(&egress->transparent, &rules->policy, &added, error) == 0 &&
        publish_apply(&egress->publisher, &rules->policy, error) == 0;

    if (is_ready)
        commit(egress, rules, &added, budget);
    else
        network_rules_free(rules);
    channel_close_fds(&added);
    fd_close(&budget[0]);
    fd_close(&budget[1]);
    return is_ready ? 0 : -1;
}

static int restart_named_budgets(struct egress *egress, const struct network_update *update,
                                 struct error *error)
{
    const struct policy *policy = &egress->rules->policy;
    int budget[2] = {-1, -1};

    if (draft_budget(policy, policy, update, budget, error) < 0)
        return -1;
    adopt_budget(egress, budget);
    return 0;
}

/* A fresh proxy would give out the stub's addresses again, to other names. */
static int require_network(const struct egress *egress, struct error *error)
{
    if (!*egress->lost_because)
        return 0;
    return fail(error,
                "the box has lost its network, since %s (end it with `sbx box stop`, and the next "
                "step starts it afresh)",
                egress->lost_because);
}

int egress_change(struct egress *egress, const void *packed, size_t length, struct error *error)
{
    struct network_update update;

    if (require_network(egress, error) < 0 ||
        network_update_read(packed, length, &update, error) < 0)
        return -1;
    /* This step has heard none of the notices that are given only so often. */
    egress->dialer.reports = 0;
    egress->dialer.last_report[0] = '\0';
    egress->publisher.is_full = false;
    inspector_reset_notices();
    if (!update.names_network && update.ambient == egress->ambient)
        return 0;
    /* A step that names its rules gets no more than those. */
    if (approvals_forget(&egress->dialer.approvals))
        egress->dialer.approvals.lapsed(&egress->dialer.approvals);
    if ((network_rules_match(egress->rules, &update) ? restart_named_budgets
                                                     : replace_rules)(egress, &update, error) < 0)
        return -1;
    egress->ambient = update.ambient;
    return require_network(egress, error);
}

const struct policy *egress_policy(const struct egress *egress)
{
    return &egress->rules->policy;
}
