/*
 * The supervisor's channel to the TLS worker while the network runs. It puts the worker between the
 * proxy and each server that has a secret or request rules, so the proxy never gets such a server's
 * socket, and records what the worker reports. All calls are harmless if there is no worker.
 */
#pragma once

#include "audit/denial.h"
#include "net/rules.h"
#include "util/loop.h"

/* Takes over the worker that inspection_begin() started, if any. */
int inspector_open(struct loop *loop, struct denials *denials, struct error *error);
void inspector_set_rules(const struct network_rules *rules);
/* Whether it has a secret, or refreshes a login. In a box those stay, whichever rules are in force.
 */
bool inspector_wants(const struct target *target);

/* A POST to a login's `refresh` URL, which that server has answered with 200 over verified TLS. */
struct refresh {
    const char *url, *request, *response; /* the last two are bodies; a step wrote the first */
};

void inspector_on_refresh(void (*take)(void *owner, const struct refresh *refresh), void *owner);
/* Why it can take no connection, or NULL. */
const char *inspector_trouble(void);
/*
 * Takes over `server`, and returns the socket to use in its place, or -1. `login` is NULL unless
 * the server is an upstream proxy.
 */
int inspector_insert(int server, const struct target *target, bool is_forward, const char *login);
/* For a step that joins a box, and has heard none. */
void inspector_reset_notices(void);
/* Once the proxy is gone. It runs the loop until the worker has sent the step's last bytes. */
void inspector_stop(void);
