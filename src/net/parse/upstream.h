/* The address of a company's proxy, and the list of hosts that go round it. No I/O. */
#pragma once

#include "net/parse/host.h"

enum {
    UPSTREAM_LOGIN_MAX = 800,
};

struct upstream {
    struct target target;
    char login[(UPSTREAM_LOGIN_MAX + 2) / 3 * 4 + 1]; /* USER:PASSWORD in base 64, or empty */
};

/* Reads [http://][USER:PASSWORD@]HOST[:PORT][/]. An error quotes none of the text. */
int upstream_parse(const char *text, struct upstream *upstream, struct error *error);
/* Whether a value of no_proxy covers the target. */
bool upstream_is_bypassed(const char *list, const struct target *target);
