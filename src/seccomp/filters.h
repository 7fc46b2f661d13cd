/* What filter_compile.c writes at build time. */
#pragma once

#include <linux/filter.h>
#include <stddef.h>
#include <stdint.h>

extern const uint32_t filter_architecture;
extern const struct sock_filter step_filter[], proxy_filter[], tls_filter[], resolver_filter[],
    netns_filter[];
extern const size_t step_filter_length, proxy_filter_length, tls_filter_length,
    resolver_filter_length, netns_filter_length;
