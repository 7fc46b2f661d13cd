/*
 * The three network processes that parse untrusted bytes. Each is a fresh exec of sbx, so that it
 * has nothing of the supervisor's memory, and starts with one descriptor: its channel to the
 * supervisor. net/dial/spawn.h starts them, and main() knows each by its argv[0].
 */
#pragma once

#include "util/error.h"

#define NETPROXY_ROLE "sbx: proxy"
#define TLS_WORKER_ROLE "sbx: tls"
#define RESOLVER_ROLE "sbx: resolver"

enum {
    HELPER_CHANNEL = 3,
};

int netproxy_main(void);
int tls_worker_main(void);
int resolver_main(void);

/* Drops all capabilities, forbids ptrace and new privileges, and takes `name`. -1 and errno. */
int helper_confine(const char *name);
