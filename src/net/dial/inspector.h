/* What reads the requests to hosts with secrets or request rules, as the gate sees it (src/tls). */
#pragma once

#include "net/dial/rules.h"

struct inspector {
    /* A box's secrets stay, whichever rules are in force. */
    bool (*has_secret)(const struct target *target);
    /* Why it can take no connection, or NULL. */
    const char *(*find_trouble)(void);
    /*
     * Takes over `server`, and returns the socket to use in its place, or -1. `login` is NULL
     * unless the server is an upstream proxy.
     */
    int (*interpose)(int server, const struct target *target, bool is_forward, const char *login);
    void (*adopt_rules)(const struct network_rules *rules);
    /* For a step that joins a box, and has heard none. */
    void (*forget_notices)(void);
    /* Once the proxy is gone. It may run the loop. */
    void (*finish)(bool was_used);
};
