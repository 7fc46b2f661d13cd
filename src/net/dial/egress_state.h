/* What egress.c, which runs a network, shares with egress_rules.c, which puts rules in force. */
#pragma once

#include "net/dial/activation.h"
#include "net/dial/allowance.h"
#include "net/dial/dialer.h"
#include "net/dial/egress.h"
#include "net/dial/inspector.h"
#include "net/dial/publish.h"
#include "net/dial/transparent.h"

struct egress {
    struct network_rules *rules;
    uint64_t ambient; /* the digest that the latest step brought */
    struct dialer dialer;
    struct activation activation;
    struct publisher publisher;
    struct netns netns;
    struct transparent transparent;
    struct allowance allowance;
    struct traffic_share totals;
    struct ipc proxy;
    pid_t proxy_pid;
    size_t names_with_listeners;
    bool is_stopping;
    char lost_because[128]; /* empty while there is a network */
    struct timer patience;
};

/* Ends the network for good, and says so. */
void egress_lose(struct egress *egress, const char *cause);
/* Takes over listeners that were opened inside, and empties the list. Returns -1 and errno. */
int egress_take_listeners(struct egress *egress, struct channel_fds *listeners);
/* Cuts the connections that neither a rule nor an answer allows any more. */
void egress_review(struct egress *egress);
/* Puts the first rules in force, before there is a namespace. */
int egress_first_rules(struct egress *egress, const struct policy *policy, struct error *error);
