/* Builds the sandbox's nftables rules as netlink messages, so that no nft program is needed. */
#include "net/dial/netlink.h"
#include "net/layout.h"

#include <netinet/in.h>

#include <linux/netfilter.h>
#include <linux/netfilter/nf_tables.h>
#include <linux/netfilter/nfnetlink.h>

#define NAME "sbx" /* of the table and its one chain */

enum {
    NAT_PRIORITY = -100,
    DESTINATION_OFFSET_4 = 16,
    DESTINATION_OFFSET_6 = 24,
};

struct expression {
    size_t element, data;
};

static void begin(struct netlink_batch *batch, int family, int what)
{
    struct nfgenmsg header = {.nfgen_family = family == AF_INET ? NFPROTO_IPV4 : NFPROTO_IPV6};

    netlink_begin(batch, (uint16_t)(NFNL_SUBSYS_NFTABLES << 8 | what),
                  NLM_F_CREATE | NLM_F_APPEND | NLM_F_ACK, &header, sizeof header);
    /* A table's name, a chain's table and a rule's table are all attribute 1. */
    netlink_put_string(batch, NFTA_TABLE_NAME, NAME);
}

static struct expression open_expression(struct netlink_batch *batch, const char *name)
{
    size_t element = netlink_nest(batch, NFTA_LIST_ELEM);

    netlink_put_string(batch, NFTA_EXPR_NAME, name);
    return (struct expression){element, netlink_nest(batch, NFTA_EXPR_DATA)};
}

static void close_expression(struct netlink_batch *batch, struct expression expression)
{
    netlink_close(batch, expression.data);
    netlink_close(batch, expression.element);
}

static void put_value(struct netlink_batch *batch, uint16_t type, const void *value, size_t size)
{
    size_t nest = netlink_nest(batch, type);

    netlink_put(batch, NFTA_DATA_VALUE, value, size);
    netlink_close(batch, nest);
}

static void compare(struct netlink_batch *batch, uint32_t test, const void *value, size_t size)
{
    struct expression expression = open_expression(batch, "cmp");

    netlink_put_number(batch, NFTA_CMP_SREG, NFT_REG_1);
    netlink_put_number(batch, NFTA_CMP_OP, test);
    put_value(batch, NFTA_CMP_DATA, value, size);
    close_expression(batch, expression);
}

static void unless_destination(struct netlink_batch *batch, uint32_t offset, const void *front,
                               uint32_t size)
{
    struct expression expression = open_expression(batch, "payload");

    netlink_put_number(batch, NFTA_PAYLOAD_DREG, NFT_REG_1);
    netlink_put_number(batch, NFTA_PAYLOAD_BASE, NFT_PAYLOAD_NETWORK_HEADER);
    netlink_put_number(batch, NFTA_PAYLOAD_OFFSET, offset);
    netlink_put_number(batch, NFTA_PAYLOAD_LEN, size);
    close_expression(batch, expression);
    compare(batch, NFT_CMP_NEQ, front, size);
}

static void redirect_tcp(struct netlink_batch *batch)
{
    struct expression expression = open_expression(batch, "meta");

    netlink_put_number(batch, NFTA_META_DREG, NFT_REG_1);
    netlink_put_number(batch, NFTA_META_KEY, NFT_META_L4PROTO);
    close_expression(batch, expression);
    compare(batch, NFT_CMP_EQ, &(uint8_t){IPPROTO_TCP}, 1);

    expression = open_expression(batch, "immediate");
    netlink_put_number(batch, NFTA_IMMEDIATE_DREG, NFT_REG_1);
    put_value(batch, NFTA_IMMEDIATE_DATA, &(uint16_t){htons(REDIRECT_PORT)}, 2);
    close_expression(batch, expression);

    expression = open_expression(batch, "redir");
    netlink_put_number(batch, NFTA_REDIR_REG_PROTO_MIN, NFT_REG_1);
    close_expression(batch, expression);
}

/* On the way out, a drop fails the sender's call, so nothing waits for an answer. */
static void drop(struct netlink_batch *batch)
{
    struct expression expression = open_expression(batch, "immediate");

    netlink_put_number(batch, NFTA_IMMEDIATE_DREG, NFT_REG_VERDICT);
    size_t data = netlink_nest(batch, NFTA_IMMEDIATE_DATA),
           verdict = netlink_nest(batch, NFTA_DATA_VERDICT);
    netlink_put_number(batch, NFTA_VERDICT_CODE, NF_DROP);
    netlink_close(batch, verdict);
    netlink_close(batch, data);
    close_expression(batch, expression);
}

static void add_rule(struct netlink_batch *batch, int family,
                     void (*action)(struct netlink_batch *))
{
    begin(batch, family, NFT_MSG_NEWRULE);
    netlink_put_string(batch, NFTA_RULE_CHAIN, NAME);
    size_t expressions = netlink_nest(batch, NFTA_RULE_EXPRESSIONS);
    if (family == AF_INET) {
        unless_destination(batch, DESTINATION_OFFSET_4, &(uint8_t){IN_LOOPBACKNET}, 1);
        unless_destination(batch, DESTINATION_OFFSET_4, &(uint32_t){htonl(OWN_ADDRESS)}, 4);
    } else {
        unless_destination(batch, DESTINATION_OFFSET_6, &in6addr_loopback, 16);
        unless_destination(batch, DESTINATION_OFFSET_6, (uint8_t[16])OWN_ADDRESS_6, 16);
    }
    action(batch);
    netlink_close(batch, expressions);
}

int redirect_install(int netfilter, int family)
{
    struct nfgenmsg subsystem = {.res_id = htons(NFNL_SUBSYS_NFTABLES)};
    struct netlink_batch batch = {.length = 0};

    netlink_begin(&batch, NFNL_MSG_BATCH_BEGIN, 0, &subsystem, sizeof subsystem);
    begin(&batch, family, NFT_MSG_NEWTABLE);

    begin(&batch, family, NFT_MSG_NEWCHAIN);
    netlink_put_string(&batch, NFTA_CHAIN_NAME, NAME);
    netlink_put_string(&batch, NFTA_CHAIN_TYPE, "nat");
    size_t hook = netlink_nest(&batch, NFTA_CHAIN_HOOK);
    netlink_put_number(&batch, NFTA_HOOK_HOOKNUM, NF_INET_LOCAL_OUT);
    netlink_put_number(&batch, NFTA_HOOK_PRIORITY, (uint32_t)NAT_PRIORITY);
    netlink_close(&batch, hook);

    add_rule(&batch, family, redirect_tcp);
    add_rule(&batch, family, drop);
    netlink_begin(&batch, NFNL_MSG_BATCH_END, 0, &subsystem, sizeof subsystem);
    return netlink_send(netfilter, &batch);
}
