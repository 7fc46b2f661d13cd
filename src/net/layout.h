/* The addresses and ports that sbx uses inside a step's network namespace. */
#pragma once

/* 198.18.0.0/15, which is set aside for benchmarks and so means nothing elsewhere. */
#define POOL_FIRST 0xc6120000U
#define POOL_PREFIX 15
#define POOL_SIZE (1U << (32 - POOL_PREFIX))
#define OWN_ADDRESS (POOL_FIRST + 1)
#define OWN_ADDRESS_6                    \
    {                                    \
        0xfd, 0x73, 0x62, 0x78, [15] = 1 \
    } /* only where a rule needs IPv6 */

#define HOSTNAME_ADDRESS 0x7f000101U /* 127.0.1.1, as in the step's /etc/hosts */
#define DNS_ADDRESS 0x7f000035U      /* 127.0.0.53, as in the step's resolv.conf */

enum {
    LOOPBACK_INDEX = 1, /* of the device */
    DNS_PORT = 53,
    /* Above the ephemeral range, and no known server's default. */
    PROXY_PORT = 61080,
    REDIRECT_PORT = 61081,
};
