/* Builds netlink requests, the messages by which the kernel's routes and firewall are set. */
#pragma once

#include "net/parse/address.h"

#include <linux/netlink.h>

/* One or more messages. What sbx sends is fixed in shape, and always fits. */
struct netlink_batch {
    _Alignas(struct nlmsghdr) char bytes[4096];
    size_t length, message; /* where the open message starts */
    unsigned acknowledgements;
};

/* Starts a message with its family's own header. */
void netlink_begin(struct netlink_batch *batch, uint16_t type, uint16_t flags, const void *header,
                   size_t size);
void netlink_put(struct netlink_batch *batch, uint16_t type, const void *value, size_t size);
void netlink_put_string(struct netlink_batch *batch, uint16_t type, const char *text);
void netlink_put_address(struct netlink_batch *batch, uint16_t type, const struct address *address);
/* In network byte order, as netfilter wants. */
void netlink_put_number(struct netlink_batch *batch, uint16_t type, uint32_t number);
/* Returns what netlink_close() needs. */
size_t netlink_nest(struct netlink_batch *batch, uint16_t type);
void netlink_close(struct netlink_batch *batch, size_t nest);

/* Returns -1 and errno unless each message with NLM_F_ACK succeeded. */
int netlink_send(int socket, const struct netlink_batch *batch);

/*
 * Has nftables send every TCP connection that leaves the step's own addresses to REDIRECT_PORT, and
 * refuse any other packet that does. `netfilter` is a netlink socket inside. Returns -1 and errno.
 */
int redirect_install(int netfilter, int family);
