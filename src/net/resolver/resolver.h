/* The resolver process. getaddrinfo() blocks, and parses what the network sends, so it runs apart.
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

/* For helper_start(). Answers each query once, in any order. */
int resolver_main(void);
