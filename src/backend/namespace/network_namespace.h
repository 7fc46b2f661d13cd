/*
 * Init's network namespace. Making one is an eighth of a start, so a short-lived child of init does
 * it on another processor while init mounts, and init then joins it. Until then init is in the
 * host's, where it has no capability: if joining were left out, setting up the network would fail.
 */
#pragma once

#include <sys/types.h>

struct network_namespace {
    pid_t maker; /* 0 once init has joined */
    int socket;  /* that the maker opened in the new namespace */
    int sysctls; /* /proc/sys, opened before the mounts cover it */
};

/* These return -1 and errno. `self` must not move between them. */
int network_namespace_begin(struct network_namespace *self);
int network_namespace_join(struct network_namespace *self);
