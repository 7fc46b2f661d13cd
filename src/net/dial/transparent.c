#include "net/dial/transparent.h"

#include "net/dial/netlink.h"
#include "net/layout.h"
#include "net/rules.h"
#include "util/fd.h"

#include <errno.h>
#include <linux/rtnetlink.h>
#include <netinet/in.h>
#include <string.h>

enum {
    MOST_PORTS_A_NAME = 16,
    SPARE_FDS = 16, /* that init sends along with the listeners */
};

/* IPv6 takes a plain route over loopback for a refusal, so its routes are always local ones. */
static int set_route(int routes, bool adds, const struct address *block, unsigned prefix,
                     bool local)
{
    const bool is_v4 = address_is_v4(block), is_local = local || !is_v4;
    struct address own = address_of_number(OWN_ADDRESS);
    struct netlink_batch batch = {.length = 0};
    struct rtmsg route = {
        .rtm_family = is_v4 ? AF_INET : AF_INET6,
        .rtm_dst_len = (uint8_t)(prefix - (is_v4 ? ADDRESS_V4_OFFSET : 0)),
        .rtm_table = is_local ? RT_TABLE_LOCAL : RT_TABLE_MAIN,
        .rtm_protocol = RTPROT_STATIC,
        .rtm_scope = is_local ? RT_SCOPE_HOST : RT_SCOPE_LINK,
        .rtm_type = is_local ? RTN_LOCAL : RTN_UNICAST,
    };

    netlink_begin(&batch, adds ? RTM_NEWROUTE : RTM_DELROUTE, (adds ? NLM_F_CREATE : 0) | NLM_F_ACK,
                  &route, sizeof route);
    netlink_put_address(&batch, RTA_DST, block);
    netlink_put(&batch, RTA_OIF, &(int){LOOPBACK_INDEX}, sizeof(int));
    if (is_v4)
        netlink_put_address(&batch, RTA_PREFSRC, &own);
    return netlink_send(routes, &batch) < 0 && errno != EEXIST ? -1 : 0;
}

static int set_address_6(int routes, bool adds, const struct address *address)
{
    struct netlink_batch batch = {.length = 0};
    struct ifaddrmsg header = {AF_INET6, ADDRESS_BITS, IFA_F_NODAD, RT_SCOPE_UNIVERSE,
                               LOOPBACK_INDEX};

    netlink_begin(&batch, adds ? RTM_NEWADDR : RTM_DELADDR, (adds ? NLM_F_CREATE : 0) | NLM_F_ACK,
                  &header, sizeof header);
    netlink_put_address(&batch, IFA_LOCAL, address);
    return netlink_send(routes, &batch) < 0 && errno != EEXIST ? -1 : 0;
}

static int redirect_family(struct netns *netns, int family)
{
    OWNED_FD netfilter = netns_socket(netns, AF_NETLINK, SOCK_RAW, NETLINK_NETFILTER);
    OWNED_FD listener = netns_listen(netns, SOCK_STREAM,
                                     family == AF_INET ? &LOOPBACK_4 : &LOOPBACK_6, REDIRECT_PORT);

    return netfilter < 0 || listener < 0 || redirect_install(netfilter, family) < 0
               ? -1
               : fd_take(&listener);
}

int transparent_redirect(struct netns *netns, struct error *error)
{
    OWNED_FD routes = netns_socket(netns, AF_NETLINK, SOCK_RAW, NETLINK_ROUTE);
    struct address pool = address_of_number(POOL_FIRST);

    if (routes < 0 || set_route(routes, true, &pool, ADDRESS_V4_OFFSET + POOL_PREFIX, true) < 0)
        return fail_errno(error, "cannot add a route inside the sandbox");
    int listener = redirect_family(netns, AF_INET);
    return listener < 0 ? fail_errno(error, "cannot redirect connections with nftables") : listener;
}

/* Returns its index, or -1. */
static int find_listener(const struct channel_fds *listeners, const struct address *address,
                         uint16_t port)
{
    for (size_t i = 0; i < listeners->count; i++) {
        struct target place = socket_local(listeners->items[i]);
        if (place.port == port && memcmp(&place.address, address, sizeof *address) == 0)
            return (int)i;
    }
    return -1;
}

static bool is_reserved(const struct address *address, uint16_t port)
{
    return address_is_loopback(address) && (port == PROXY_PORT || port == REDIRECT_PORT);
}

static int listen_at(struct transparent *transparent, const struct address *address, uint16_t port,
                     struct channel_fds *listeners)
{
    int kept = find_listener(&transparent->kept, address, port);
    size_t count = listeners->count;

    if (is_reserved(address, port)) {
        errno = EEXIST;
        return -1;
    }
    if ((kept >= 0 && transparent->is_wanted[kept]) || find_listener(listeners, address, port) >= 0)
        return 0;
    for (size_t i = 0; i < transparent->kept.count; i++)
        count += transparent->is_wanted[i];
    if (count + SPARE_FDS >= CHANNEL_MAX_FDS) {
        errno = EMFILE;
        return -1;
    }
    if (kept >= 0) {
        transparent->is_wanted[kept] = true;
        return 0;
    }
    int fd = netns_listen(transparent->netns, SOCK_STREAM, address, port);
    if (fd >= 0)
        listeners->items[listeners->count++] = fd;
    return fd < 0 ? -1 : 0;
}

static int listen_for_rule(struct transparent *transparent, const struct host_rule *rule,
                           const struct address *address, struct channel_fds *listeners)
{
    uint16_t ports[2];

    for (size_t i = 0, count = host_pattern_ports(&rule->pattern, ports); i < count; i++)
        if (listen_at(transparent, address, ports[i], listeners) < 0)
            return -1;
    return 0;
}

static bool is_loopback(const struct host_pattern *pattern)
{
    return address_is_loopback(&pattern->address) &&
           pattern->prefix >=
               (address_is_v4(&pattern->address) ? ADDRESS_V4_OFFSET + 8 : ADDRESS_BITS);
}

/* nftables leaves loopback alone, so a listener takes that very port inside the sandbox. */
static int open_loopback(struct transparent *transparent, const struct host_rule *rule,
                         struct channel_fds *listeners, struct error *error)
{
    char text[HOST_TEXT_SIZE];

    if (rule->pattern.prefix < ADDRESS_BITS)
        return 0;
    bool refused = listen_for_rule(transparent, rule, &rule->pattern.address, listeners) < 0 &&
                   (address_is_v4(&rule->pattern.address) ||
                    (errno != EAFNOSUPPORT && errno != EADDRNOTAVAIL));
    if (!refused && host_pattern_is_localhost(&rule->pattern))
        refused = listen_for_rule(transparent, rule, &LOOPBACK_6, listeners) < 0 &&
                  (errno == EMFILE || errno == EADDRINUSE);
    if (!refused)
        return 0;
    const char *cause = errno == EMFILE   ? "there are too many such ports; 50 always fit"
                        : errno == EEXIST ? "sbx uses that port itself"
                        : errno == EADDRINUSE
                            ? "a process of the box uses that port (end it, or run `sbx box stop`)"
                            : strerror(errno);
    host_pattern_format(&rule->pattern, text);
    error_set(error, "cannot bring %s inside: %s", text, cause);
    return network_rule_failed(&rule->origin, error);
}

int transparent_for_loopback(struct transparent *transparent, const struct policy *policy,
                             struct channel_fds *listeners, struct error *error)
{
    memset(transparent->is_wanted, 0, sizeof transparent->is_wanted);
    list_each (rule, &policy->hosts)
        if (rule->allow && rule->pattern.kind == HOSTS_BLOCK && is_loopback(&rule->pattern) &&
            open_loopback(transparent, rule, listeners, error) < 0)
            return -1;
    return 0;
}

struct block {
    struct address address;
    unsigned prefix;
};

/* What a rule needs routed. Returns how many blocks that is. */
static size_t blocks_of(const struct host_rule *rule, struct block blocks[2])
{
    if (rule->allow && rule->pattern.kind == HOSTS_PUBLIC) {
        blocks[0] = (struct block){address_of_number(INADDR_ANY), ADDRESS_V4_OFFSET};
        blocks[1] = (struct block){.prefix = 0};
        return 2;
    }
    blocks[0] = (struct block){rule->pattern.address, rule->pattern.prefix};
    return rule->allow && rule->pattern.kind == HOSTS_BLOCK && !is_loopback(&rule->pattern);
}

static int routes_of(const struct transparent *transparent, int *routes)
{
    if (*routes < 0)
        *routes = netns_socket(transparent->netns, AF_NETLINK, SOCK_RAW, NETLINK_ROUTE);
    return *routes;
}

static void prepare_family(struct transparent *transparent, int routes, bool is_v6,
                           struct channel_fds *listeners)
{
    struct error ignored;

    if (transparent->tried[is_v6])
        return;
    transparent->tried[is_v6] = true;
    /* With no address of its own, a program takes the machine for one without IPv6. */
    if (is_v6 && set_address_6(routes, true, &(struct address){OWN_ADDRESS_6}) < 0)
        return;
    int listener = is_v6 ? redirect_family(transparent->netns, AF_INET6)
                         : transparent_redirect(transparent->netns, &ignored);
    transparent->redirected[is_v6] = listener >= 0;
    if (listener >= 0)
        listeners->items[listeners->count++] = listener;
}

/* Returns whether the block is now one local address, which needs listeners of its own. */
static bool set_block(const struct transparent *transparent, int routes, bool adds,
                      const struct block *block)
{
    bool is_v6 = !address_is_v4(&block->address);

    if (transparent->redirected[is_v6]) {
        set_route(routes, adds, &block->address, block->prefix, false);
        return false;
    }
    return block->prefix == ADDRESS_BITS &&
           (is_v6 ? set_address_6(routes, adds, &block->address)
                  : set_route(routes, adds, &block->address, block->prefix, true)) == 0;
}

/* What cannot be routed is still reached through the proxy's port, and `sbx doctor` says why. */
void transparent_for_blocks(struct transparent *transparent, const struct policy *policy,
                            struct channel_fds *listeners)
{
    OWNED_FD routes = -1;
    struct block blocks[2];

    list_each (rule, &policy->hosts) {
        for (size_t i = 0, count = blocks_of(rule, blocks); i < count; i++) {
            prepare_family(transparent, routes_of(transparent, &routes),
                           !address_is_v4(&blocks[i].address), listeners);
            if (set_block(transparent, routes, true, &blocks[i]))
                listen_for_rule(transparent, rule, &blocks[i].address, listeners);
        }
    }
}

void transparent_for_asking(struct transparent *transparent, struct channel_fds *listeners)
{
    struct host_rule any = {.allow = true, .pattern.kind = HOSTS_PUBLIC};

    transparent_for_blocks(transparent, &(struct policy){.hosts = {.items = &any, .count = 1}},
                           listeners);
}

static bool needs_block(const struct policy *policy, const struct block *block)
{
    struct block blocks[2];

    list_each (rule, &policy->hosts)
        for (size_t i = blocks_of(rule, blocks); i--;)
            if (blocks[i].prefix == block->prefix &&
                memcmp(&blocks[i].address, &block->address, sizeof block->address) == 0)
                return true;
    return false;
}

void transparent_retire(struct transparent *transparent, const struct policy *old,
                        const struct policy *policy)
{
    struct channel_fds *kept = &transparent->kept;
    OWNED_FD routes = -1;
    struct block blocks[2];
    size_t count = 0;

    for (size_t i = 0; i < kept->count; i++) {
        if (transparent->is_wanted[i]) {
            kept->items[count++] = kept->items[i];
        } else {
            /* The proxy has a copy, and only this ends the listening for both. */
            shutdown(kept->items[i], SHUT_RDWR);
            fd_close(&kept->items[i]);
        }
    }
    kept->count = count;
    list_each (rule, &old->hosts)
        for (size_t i = blocks_of(rule, blocks); i--;)
            if (!needs_block(policy, &blocks[i]))
                set_block(transparent, routes_of(transparent, &routes), false, &blocks[i]);
}

int transparent_keep(struct transparent *transparent, int listener, struct target place)
{
    bool is_v6 = !address_is_v4(&place.address);

    if (is_reserved(&place.address, place.port)) {
        if (place.port == REDIRECT_PORT)
            transparent->tried[is_v6] = transparent->redirected[is_v6] = true;
        return 0;
    }
    int copy = fcntl(listener, F_DUPFD_CLOEXEC, 0);
    if (copy >= 0)
        transparent->kept.items[transparent->kept.count++] = copy;
    return copy < 0 ? -1 : 0;
}

void transparent_for_name(struct netns *netns, const struct policy *policy,
                          const struct target *target, struct channel_fds *listeners)
{
    /* The web's ports in any case, so that a refusal there is explained. */
    uint16_t wanted[MOST_PORTS_A_NAME] = {80, 443};
    size_t count = 2;

    list_each (rule, &policy->hosts) {
        struct target named = *target;
        size_t known = 0;
        named.port = rule->pattern.port;
        while (known < count && wanted[known] != named.port)
            known++;
        if (known == count && count < COUNT(wanted) && rule->pattern.ports == PORTS_ONE &&
            rule->pattern.kind != HOSTS_BLOCK &&
            policy_decide_network(policy, &named, NULL).allowed)
            wanted[count++] = named.port;
    }
    for (size_t i = 0; i < count; i++) {
        int fd = netns_listen(netns, SOCK_STREAM, &target->address, wanted[i]);
        if (fd >= 0)
            listeners->items[listeners->count++] = fd;
    }
}
