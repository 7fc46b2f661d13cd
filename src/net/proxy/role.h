/* The proxy is a fresh exec of sbx, so that it holds nothing of the supervisor's memory. */
#pragma once

/* The argv[0] by which main() knows the role. */
#define NETPROXY_ROLE "sbx: proxy"

int netproxy_main(void);
