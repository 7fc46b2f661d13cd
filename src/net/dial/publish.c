#include "net/dial/publish.h"

#include "net/dial/netlink.h"
#include "net/dial/records.h"
#include "net/layout.h"
#include "net/rules.h"
#include "util/fd.h"
#include "util/say.h"

#include <errno.h>
#include <linux/inet_diag.h>
#include <linux/sock_diag.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <string.h>

enum {
    POLL_MS = 100,
    MOST_ABSENCES = 20, /* so that a server that restarts keeps its place */
    MOST_PICKS = 20,
};

/* Whether the sandbox's listener on that port is one of sbx's own, which lead out. */
static bool is_own_port(const struct policy *policy, uint16_t port)
{
    list_each (rule, &policy->hosts) {
        uint16_t ports[2];
        if (!rule->allow || rule->pattern.kind != HOSTS_BLOCK ||
            rule->pattern.prefix != ADDRESS_BITS || !address_is_loopback(&rule->pattern.address))
            continue;
        for (size_t i = host_pattern_ports(&rule->pattern, ports); i--;)
            if (ports[i] == port)
                return true;
    }
    return port == PROXY_PORT || port == REDIRECT_PORT;
}

static struct published *find(struct publisher *publisher, uint16_t inside)
{
    for (size_t i = 0; i < MOST_PUBLISHED; i++)
        if (publisher->ports[i].inside == inside)
            return &publisher->ports[i];
    return NULL;
}

/* The proxy has a copy, and only this ends the listening for both. */
static void withdraw(struct published *port)
{
    for (size_t i = 0; i < COUNT(port->listeners); i++) {
        if (port->listeners[i] >= 0)
            shutdown(port->listeners[i], SHUT_RDWR);
        fd_close(&port->listeners[i]);
    }
    port->inside = 0;
}

/* On both loopbacks, or a browser's "localhost" could mean someone else's server. Port 0 is any. */
static int open_port(struct published *port, uint16_t host, uint16_t inside)
{
    int four = netns_listen(NULL, SOCK_STREAM, &LOOPBACK_4, host);

    if (four < 0)
        return -1;
    host = socket_local(four).port;
    int six = netns_listen(NULL, SOCK_STREAM, &LOOPBACK_6, host);
    if (six < 0 && errno == EADDRINUSE) {
        fd_close(&four);
        return -1;
    }
    *port = (struct published){.host = host, .inside = inside, .listeners = {four, six}};
    return 0;
}

/* The kernel picks a port that is free for IPv4, which may be taken for IPv6. */
static int open_any_port(struct published *port, uint16_t inside)
{
    for (int picks = 1; open_port(port, 0, inside) < 0; picks++)
        if (errno != EADDRINUSE || picks == MOST_PICKS)
            return -1;
    return 0;
}

static void hand_over(struct publisher *publisher, const struct published *port)
{
    for (size_t i = 0; i < COUNT(port->listeners); i++)
        if (port->listeners[i] >= 0)
            activation_add(publisher->activation, fcntl(port->listeners[i], F_DUPFD_CLOEXEC, 0),
                           LISTENER_PUBLISHED,
                           &(struct target){.address = LOOPBACK_4, .port = port->inside});
}

static bool is_repeated(const struct policy *policy, const struct port_rule *rule)
{
    for (const struct port_rule *earlier = policy->published.items; earlier < rule; earlier++)
        if (earlier->host == rule->host && earlier->inside == rule->inside)
            return true;
    return false;
}

static bool is_automatic(const struct policy *policy)
{
    list_each (rule, &policy->published)
        if (!rule->inside)
            return true;
    return false;
}

/* The ports that a policy names, before they are put in place. */
struct draft {
    struct published ports[MOST_PUBLISHED];
    struct published *replaced[MOST_PUBLISHED]; /* whose listeners each takes over, or NULL */
    size_t count;
};

static bool is_replaced(const struct draft *draft, const struct published *port)
{
    for (size_t i = 0; i < draft->count; i++)
        if (draft->replaced[i] == port)
            return true;
    return false;
}

static int draft_port(struct publisher *publisher, const struct policy *policy,
                      const struct port_rule *rule, struct draft *draft, struct error *error)
{
    if (draft->count == MOST_PUBLISHED)
        return fail(error, "more than %d published ports, the limit", MOST_PUBLISHED);
    if (is_own_port(policy, rule->inside))
        return fail(error, "port %u inside leads out of the sandbox, so it cannot be published",
                    rule->inside);
    array_each (old, publisher->ports, MOST_PUBLISHED) {
        const bool fits =
            rule->host ? old->host == rule->host : old->is_picked && old->inside == rule->inside;
        if (old->inside && fits && !is_replaced(draft, old)) {
            draft->replaced[draft->count] = old;
            draft->ports[draft->count++] =
                (struct published){.host = old->host,
                                   .is_picked = !rule->host,
                                   .inside = rule->inside,
                                   .listeners = {old->listeners[0], old->listeners[1]}};
            return 0;
        }
    }
    struct published *port = &draft->ports[draft->count];
    if (!rule->host && open_any_port(port, rule->inside) < 0)
        return fail_errno(error, "cannot find a free port on localhost for port %u", rule->inside);
    if (rule->host && open_port(port, rule->host, rule->inside) < 0)
        return fail(error,
                    "cannot publish on localhost:%u: %s (choose another, as in --publish %u:%u)",
                    rule->host, errno == EADDRINUSE ? "that port is in use" : strerror(errno),
                    rule->host < 1024 ? rule->host + 8000U : rule->host % 65535U + 1, rule->inside);
    port->is_picked = !rule->host;
    draft->count++;
    return 0;
}

static void adopt(struct publisher *publisher, const struct policy *policy, struct draft *draft)
{
    size_t named = draft->count;

    array_each (old, publisher->ports, MOST_PUBLISHED) {
        if (!old->inside || is_replaced(draft, old))
            continue;
        if (old->is_automatic && is_automatic(policy) && !is_own_port(policy, old->inside) &&
            draft->count < MOST_PUBLISHED)
            draft->ports[draft->count++] = *old;
        else
            withdraw(old);
    }
    memcpy(publisher->ports, draft->ports, sizeof draft->ports);
    array_each (port, publisher->ports, named) {
        hand_over(publisher, port);
        const bool is_news = port->is_picked && !draft->replaced[port - publisher->ports];
        (is_news ? say : say_detail)("published port %u at http://localhost:%u", port->inside,
                                     port->host);
    }
}

int publish_apply(struct publisher *publisher, const struct policy *policy, struct error *error)
{
    struct draft draft = {.count = 0};

    list_each (rule, &policy->published) {
        if (!rule->inside || is_repeated(policy, rule) ||
            draft_port(publisher, policy, rule, &draft, error) == 0)
            continue;
        for (size_t i = 0; i < draft.count; i++)
            if (!draft.replaced[i])
                withdraw(&draft.ports[i]);
        return network_rule_failed(&rule->origin, error);
    }
    adopt(publisher, policy, &draft);
    publisher->policy = policy;
    return 0;
}

static void saw_listener(struct publisher *publisher, uint16_t inside)
{
    struct published *port = find(publisher, inside);

    if (port) {
        port->absences = 0;
    } else if (is_own_port(publisher->policy, inside)) {
        return;
    } else if (!(port = find(publisher, 0))) {
        if (!publisher->is_full)
            say("port %u and further ones are not published: %d are already", inside,
                MOST_PUBLISHED);
        publisher->is_full = true;
    } else if (open_port(port, inside, inside) == 0 || open_any_port(port, inside) == 0) {
        port->is_automatic = true;
        hand_over(publisher, port);
        say("published port %u at http://localhost:%u%s", inside, port->host,
            port->host == inside ? "" : ", since the same port is not free on the host");
    }
}

/* Whether publish_connect() would find it. Without nftables, sbx listens at other addresses. */
static bool is_reachable(const struct inet_diag_msg *listener)
{
    struct address place = address_from_v4(listener->id.idiag_src);
    const struct address places[] = {LOOPBACK_4,
                                     LOOPBACK_6,
                                     address_of_number(HOSTNAME_ADDRESS),
                                     address_of_number(INADDR_ANY),
                                     {{0}}};

    if (listener->idiag_family == AF_INET6)
        memcpy(&place, listener->id.idiag_src, sizeof place);
    for (size_t i = 0; i < COUNT(places); i++)
        if (memcmp(&place, &places[i], sizeof place) == 0)
            return true;
    return false;
}

static void list_listeners(struct publisher *publisher, uint8_t family)
{
    struct inet_diag_req_v2 request = {
        .sdiag_family = family, .sdiag_protocol = IPPROTO_TCP, .idiag_states = 1U << TCP_LISTEN};
    struct netlink_batch batch = {.length = 0};
    struct nlmsghdr replies[512];
    ssize_t length;

    netlink_begin(&batch, SOCK_DIAG_BY_FAMILY, NLM_F_DUMP, &request, sizeof request);
    send(publisher->sock_diag, batch.bytes, batch.length, 0);
    while ((length = recv(publisher->sock_diag, replies, sizeof replies, 0)) > 0) {
        for (struct nlmsghdr *reply = replies; NLMSG_OK(reply, (size_t)length);
             reply = NLMSG_NEXT(reply, length)) {
            const struct inet_diag_msg *listener = NLMSG_DATA(reply);
            if (reply->nlmsg_type != SOCK_DIAG_BY_FAMILY || !is_reachable(listener))
                continue;
            const uint16_t inside = publisher->records
                                        ? records_port_inside(publisher->records, listener)
                                        : ntohs(listener->id.idiag_sport);
            if (inside)
                saw_listener(publisher, inside);
        }
    }
}

static void poll_listeners(struct timer *timer)
{
    struct publisher *publisher = OWNER_OF(timer, struct publisher, poll);

    if (publisher->sock_diag < 0)
        publisher->sock_diag = netns_socket(publisher->records ? NULL : publisher->netns,
                                            AF_NETLINK, SOCK_RAW, NETLINK_SOCK_DIAG);
    if (publisher->sock_diag < 0) {
        say_error("cannot watch for ports to publish: %s (name them, as in --publish 3000)",
                  strerror(errno));
        return;
    }
    loop_after(publisher->loop, timer, POLL_MS);
    list_listeners(publisher, AF_INET);
    list_listeners(publisher, AF_INET6);
    array_each (port, publisher->ports, MOST_PUBLISHED)
        if (port->inside && port->is_automatic && port->absences++ > MOST_ABSENCES)
            withdraw(port);
}

void publish_watch(struct publisher *publisher)
{
    publisher->poll.expired = poll_listeners;
    if (is_automatic(publisher->policy))
        loop_after(publisher->loop, &publisher->poll, POLL_MS);
    else
        loop_cancel(&publisher->poll);
}

void publish_list(const struct publisher *publisher, struct buffer *out)
{
    array_each (port, publisher->ports, MOST_PUBLISHED)
        if (port->inside)
            buffer_format(out, "%u:%u ", port->host, port->inside);
}

bool publish_has(struct publisher *publisher, uint16_t inside)
{
    return find(publisher, inside) != NULL;
}

static int connect_inside(const struct publisher *publisher, const struct target *place)
{
    if (!publisher->records)
        return netns_connect_loopback(publisher->netns, &place->address, place->port);
    const uint16_t port = records_find_server(publisher->records, place).port;
    errno = ECONNREFUSED;
    return port ? netns_connect_loopback(NULL, &place->address, port) : -1;
}

int publish_connect(struct publisher *publisher, uint16_t inside)
{
    const struct address places[] = {LOOPBACK_4, LOOPBACK_6, address_of_number(HOSTNAME_ADDRESS)};
    int fd = -1;

    errno = EACCES;
    for (size_t i = 0; fd < 0 && i < COUNT(places) && find(publisher, inside); i++)
        fd = connect_inside(publisher, &(struct target){"", places[i], inside});
    return fd;
}

void publish_close(struct publisher *publisher)
{
    loop_cancel(&publisher->poll);
    fd_close(&publisher->sock_diag);
    for (size_t i = 0; i < MOST_PUBLISHED; i++)
        if (publisher->ports[i].inside)
            withdraw(&publisher->ports[i]);
}
