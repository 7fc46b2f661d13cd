/*
 * The network's side of --ask: which hosts wait for the user, and what the user has said. Each step
 * that runs with --ask is an approver, at the far end of a channel. Its answers count only while
 * that channel is open.
 */
#pragma once

#include "net/ipc.h"
#include "policy.h"

enum {
    MOST_OPEN_APPROVALS = 16,
    MOST_APPROVALS = 100, /* of one step */
};

enum decision {
    DECISION_NO,
    DECISION_LATE,
    DECISION_ONCE,
    DECISION_STEP,
    DECISION_ALWAYS,
    DECISION_ENDED,  /* the step has, with the question open */
    DECISION_ENOUGH, /* no, and ask nothing more */
};

/* The first message to the dialer has only `patience_ms`, which is 0 for no limit. */
struct approval_reply {
    uint32_t number;
    enum decision decision;
    uint64_t patience_ms;
};

struct approval_request {
    uint32_t number;
    uint64_t asked_ms;
    char target[HOST_TEXT_SIZE];
    char rule[HOST_TEXT_SIZE]; /* the value of `allow` that a yes stands for */
};

struct approval;

/* The owner fills in the first three, and zeroes the rest. */
struct approvals {
    struct loop *loop;
    /* `refusal` is NULL for a yes. */
    void (*settled)(struct approvals *approvals, const struct approval *approval,
                    const char *refusal);
    /* An approver that had said yes is gone. */
    void (*lapsed)(struct approvals *approvals);
    LIST_HEAD(, approver) approvers;
};

/* Takes over the channel. New questions go to the latest approver. Returns -1 and errno. */
int approvals_add(struct approvals *approvals, int channel);
/* Refuses what waits, and closes every channel. */
void approvals_close(struct approvals *approvals);
/* Takes back every yes. Returns whether there was one. */
bool approvals_forget(struct approvals *approvals);

/* Whether a yes stands. One that was for once counts only for a connection that `is_made`. */
bool approvals_cover(const struct approvals *approvals, const struct target *target, bool is_made);
/* Returns the question to wait for; or NULL, and why not, which is "" if no step asks. */
const struct approval *approvals_ask(struct approvals *approvals, const struct target *target,
                                     const char **refusal);
/* As policy_decide_network(), had the policy a rule for this very target. */
struct verdict approval_decide(const struct policy *policy, const struct target *target,
                               const struct destination *destination);
