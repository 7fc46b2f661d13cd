/*
 * The resolver process and its messages. getaddrinfo() blocks, loads NSS modules and parses what
 * the network sends, so it runs apart from the supervisor, confined. It answers each query once, in
 * any order.
 */
#pragma once

#include "net/parse/host.h"

enum {
    MAX_ADDRESSES = 16,
};

struct addresses {
    struct address items[MAX_ADDRESSES];
    size_t count;
};

struct name_query {
    uint64_t id;
    char name[HOST_NAME_SIZE];
};

struct name_result {
    uint64_t id;
    int failure; /* an EAI_ code, or 0 */
    struct addresses addresses;
};

/* In the resolver: applies Landlock, if the kernel has it, and seccomp. Returns -1 on failure. */
int resolver_confine(void);
