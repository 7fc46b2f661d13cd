/*
 * Answers the proxy's requests for a connection: checks the name against the rules, looks it up,
 * checks each address, and connects to one that passed. Every way out of the sandbox goes through
 * here. Since the address that was checked is the one dialled, a name server cannot swap it.
 */
#pragma once

#include "audit/denial.h"
#include "net/dial/approval.h"
#include "net/dial/lookup.h"
#include "net/dial/traffic.h"
#include "net/proxy/messages.h"
#include "net/rules.h"

struct dialer {
    struct loop *loop;
    struct network_rules *rules;
    uint64_t changes; /* of the rules */
    struct denials *denials;
    /* Takes over `fd`, which is -1 unless connected. A denial is on record by then. */
    void (*answered)(struct dialer *dialer, const struct answer *answer, int fd);
    struct traffic traffic;
    struct approvals approvals;
    size_t waiting; /* for the user */
    struct lookups lookups;
    int netlink; /* starts as -1 */
    LIST_HEAD(, job) jobs;
    size_t count;
    uint64_t reports; /* of allowed hosts that could not be reached */
    char last_report[sizeof(struct answer){0}.text];
};

/*
 * Takes a question as an untrusted proxy sent it, and answers it, perhaps before it returns.
 * Returns -1, with no answer, for one that an honest proxy never asks.
 */
int dialer_ask(struct dialer *dialer, const struct question *question);
/*
 * Whether a connection that was made under other rules may stay. `socket` is -1 if it goes through
 * an upstream proxy.
 */
bool dialer_still_allows(struct dialer *dialer, const struct target *target, int socket);
/* Whether a deny or request rule stands against a name on a connection to an allowed address. */
bool dialer_denies_name(const struct dialer *dialer, const struct target *named);
/* The handler for `approvals.settled`. */
void dialer_settle(struct approvals *approvals, const struct approval *approval,
                   const char *refusal);
/* Drops all open questions, and ends the resolver. Returns its wait status. */
int dialer_close(struct dialer *dialer);
