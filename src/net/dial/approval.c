#include "net/dial/approval.h"

#include "util/fd.h"

#include <stdlib.h>
#include <string.h>

enum {
    SLACK_MS = 2000,
};

#define SAID_NO "you said no"

/* All that is known of one host. */
struct approval {
    struct approver *approver;
    char rule[HOST_TEXT_SIZE];
    uint32_t number; /* of the question that is open, or 0 */
    bool is_refused, is_granted, was_passed;
    struct timer deadline; /* the approver keeps the time, unless it has been stopped */
};

struct approver {
    LIST_ENTRY(approver) link;
    struct approvals *approvals;
    struct ipc ipc;
    uint64_t patience_ms;
    uint32_t asked, open;
    bool has_had_enough;
    size_t count;
    struct approval hosts[MOST_APPROVALS];
};

static struct host_pattern pattern_for(const struct target *target)
{
    bool is_web = port_is_web(target->port);
    struct host_pattern pattern = {.kind = *target->name ? HOSTS_NAME : HOSTS_BLOCK,
                                   .address = target->address,
                                   .prefix = ADDRESS_BITS,
                                   .ports = is_web ? PORTS_WEB : PORTS_ONE,
                                   .port = is_web ? 0 : target->port};

    memcpy(pattern.name, target->name, sizeof pattern.name);
    return pattern;
}

static struct approval *find(struct approver *approver, const struct target *target)
{
    struct host_pattern pattern = pattern_for(target);
    char rule[HOST_TEXT_SIZE];

    host_pattern_format(&pattern, rule);
    for (size_t i = 0; i < approver->count; i++)
        if (strcmp(approver->hosts[i].rule, rule) == 0)
            return &approver->hosts[i];
    return NULL;
}

static void settle(struct approval *approval, enum decision decision)
{
    struct approver *approver = approval->approver;
    bool is_yes =
        decision == DECISION_ONCE || decision == DECISION_STEP || decision == DECISION_ALWAYS;
    const char *refusal = is_yes ? NULL : SAID_NO;

    if (decision == DECISION_LATE)
        refusal = "no answer came in time";
    else if (decision == DECISION_ENDED)
        refusal = "the step ended before an answer";
    loop_cancel(&approval->deadline);
    approval->number = 0;
    approval->was_passed |= is_yes;
    approval->is_granted = is_yes && decision != DECISION_ONCE;
    approval->is_refused = decision == DECISION_NO;
    approver->has_had_enough |= decision == DECISION_ENOUGH;
    approver->open--;
    approver->approvals->settled(approver->approvals, approval, refusal);
}

static void on_deadline(struct timer *timer)
{
    settle(OWNER_OF(timer, struct approval, deadline), DECISION_LATE);
}

static void on_reply(struct ipc *ipc, void *message, struct channel_fds *fds)
{
    struct approver *approver = OWNER_OF(ipc, struct approver, ipc);
    const struct approval_reply *reply = message;

    (void)fds;
    for (size_t i = 0; i < approver->count; i++)
        if (reply->number && approver->hosts[i].number == reply->number)
            settle(&approver->hosts[i], reply->decision);
}

static bool forget(struct approver *approver)
{
    bool had_passed = false;

    for (size_t i = 0; i < approver->count; i++) {
        had_passed |= approver->hosts[i].was_passed;
        approver->hosts[i].was_passed = approver->hosts[i].is_granted = false;
    }
    return had_passed;
}

/* Frees it. Returns whether it had said yes. */
static bool dismiss(struct approver *approver)
{
    ipc_close(&approver->ipc);
    LIST_REMOVE(approver, link);
    for (size_t i = 0; i < approver->count; i++)
        if (approver->hosts[i].number)
            settle(&approver->hosts[i], DECISION_ENDED);
    bool had_passed = forget(approver);
    free(approver);
    return had_passed;
}

static void on_approver_gone(struct ipc *ipc)
{
    struct approver *approver = OWNER_OF(ipc, struct approver, ipc);
    struct approvals *approvals = approver->approvals;

    if (dismiss(approver))
        approvals->lapsed(approvals);
}

int approvals_add(struct approvals *approvals, int channel)
{
    struct approver *approver = calloc(1, sizeof *approver);
    struct approval_reply terms;

    if (!approver || channel_receive(channel, &terms, sizeof terms, NULL) <= 0) {
        fd_close(&channel);
        free(approver);
        return -1;
    }
    approver->approvals = approvals;
    approver->patience_ms = terms.patience_ms;
    approver->ipc = (struct ipc){.loop = approvals->loop,
                                 .incoming_size = sizeof terms,
                                 .received = on_reply,
                                 .broken = on_approver_gone};
    if (ipc_open(&approver->ipc, channel) < 0) {
        free(approver);
        return -1;
    }
    LIST_INSERT_HEAD(&approvals->approvers, approver, link);
    return 0;
}

void approvals_close(struct approvals *approvals)
{
    queue_each (approver, &approvals->approvers)
        dismiss(approver);
}

bool approvals_forget(struct approvals *approvals)
{
    bool had_passed = false;

    queue_each (approver, &approvals->approvers)
        had_passed |= forget(approver);
    return had_passed;
}

bool approvals_cover(const struct approvals *approvals, const struct target *target, bool is_made)
{
    queue_each (approver, &approvals->approvers) {
        const struct approval *approval = find(approver, target);
        if (approval && (is_made ? approval->was_passed : approval->is_granted))
            return true;
    }
    return false;
}

static const char *reason_not_to_ask(const struct approver *approver,
                                     const struct approval *approval)
{
    if (approver->has_had_enough || (approval && approval->is_refused))
        return SAID_NO;
    if (approver->asked == MOST_APPROVALS)
        return "the step has used up its questions";
    return approver->open == MOST_OPEN_APPROVALS ? "too many questions are open" : NULL;
}

const struct approval *approvals_ask(struct approvals *approvals, const struct target *target,
                                     const char **refusal)
{
    struct approver *approver = LIST_FIRST(&approvals->approvers);
    struct approval *approval = approver ? find(approver, target) : NULL;
    struct host_pattern pattern = pattern_for(target);

    if (approval && approval->number)
        return approval;
    if ((*refusal = approver ? reason_not_to_ask(approver, approval) : ""))
        return NULL;

    struct approval_request request = {.number = ++approver->asked, .asked_ms = clock_ms()};
    target_format(target, request.target);
    host_pattern_format(&pattern, request.rule);
    approval = approval ?: &approver->hosts[approver->count++];
    memcpy(approval->rule, request.rule, sizeof approval->rule);
    approval->approver = approver;
    approval->number = request.number;
    approval->deadline.expired = on_deadline;
    approver->open++;
    if (approver->patience_ms)
        loop_after(approvals->loop, &approval->deadline, approver->patience_ms + SLACK_MS);
    ipc_send(&approver->ipc, &request, sizeof request, -1);
    return approval;
}

struct verdict approval_decide(const struct policy *policy, const struct target *target,
                               const struct destination *destination)
{
    size_t count = policy->hosts.count;
    struct host_rule *rules = calloc(count + 1, sizeof *rules);

    if (!rules)
        return (struct verdict){.why = "out of memory"};
    if (count)
        memcpy(rules, policy->hosts.items, count * sizeof *rules);
    rules[count] = (struct host_rule){.allow = true, .pattern = pattern_for(target)};

    struct policy widened = {.hosts = {.items = rules, .count = count + 1},
                             .requests = policy->requests};
    struct verdict verdict = policy_decide_network(&widened, target, destination);
    free(rules);
    return verdict;
}
