#include "net/dial/netns_setup.h"

#include "net/dial/transparent.h"
#include "net/layout.h"
#include "util/fd.h"

#include <limits.h>
#include <net/if.h>
#include <netinet/in.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

static int bring_up_loopback(void)
{
    OWNED_FD any = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    struct ifreq up = {.ifr_name = "lo", .ifr_flags = IFF_UP | IFF_LOOPBACK | IFF_RUNNING};
    struct ifreq alias = {.ifr_name = "lo:sbx"};
    struct sockaddr_in own = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(OWN_ADDRESS)};

    /* With only 127.0.0.1, a lookup that asks for usable addresses (AI_ADDRCONFIG) gets none. */
    memcpy(&alias.ifr_addr, &own, sizeof own);
    return any < 0 || ioctl(any, SIOCSIFFLAGS, &up) < 0 ? -1 : ioctl(any, SIOCSIFADDR, &alias);
}

int netns_setup(const struct policy *policy, struct channel_fds *listeners, struct error *error)
{
    const struct address stub = address_of_number(DNS_ADDRESS);
    struct transparent transparent = {.netns = NULL};

    if (bring_up_loopback() < 0)
        return fail_errno(error, "cannot bring up the sandbox's loopback");

    /* With no rule too, so that a refusal is explained. */
    listeners->count = 2;
    if ((listeners->items[0] = netns_listen(NULL, SOCK_STREAM, &LOOPBACK_4, PROXY_PORT)) < 0 ||
        (listeners->items[1] = netns_listen(NULL, SOCK_DGRAM, &stub, DNS_PORT)) < 0)
        return fail_errno(error, "cannot listen on the proxy's port");
    if (transparent_for_loopback(&transparent, policy, listeners, error) < 0)
        return -1;
    transparent_for_blocks(&transparent, policy, listeners);
    if (policy->ask)
        transparent_for_asking(&transparent, listeners);
    return 0;
}

/* A rule for every port of a loopback address gets no listeners, so it needs the proxy's port. */
static bool has_own_rule(const struct policy *policy, struct address address)
{
    list_each (rule, &policy->hosts)
        if ((rule->pattern.ports == PORTS_ANY || rule->pattern.prefix < ADDRESS_BITS) &&
            policy_rule_singles_out(rule, &(struct destination){address, true}))
            return true;
    return false;
}

/* Empty unless it is a host's name. */
static const char *own_name(void)
{
    char text[HOST_NAME_MAX + 1] = "";
    struct target own;
    struct error error;

    gethostname(text, sizeof text - 1);
    return target_parse(text, strlen(text), 1, &own, &error) < 0 ? "" : arena_string(own.name);
}

/* To most clients, a name in no_proxy stands for its subdomains too. */
static bool may_lead_out(const struct policy *policy, const char *name)
{
    list_each (rule, &policy->hosts) {
        const struct host_pattern *pattern = &rule->pattern;
        if (rule->allow &&
            (pattern->kind == HOSTS_PUBLIC || host_is_in_domain(pattern->name, name) ||
             (pattern->kind == HOSTS_SUBDOMAINS && host_is_subdomain(name, pattern->name))))
            return true;
    }
    return false;
}

enum proxied_loopback proxied_loopback(const struct policy *policy)
{
    ARENA_SCOPE;

    return (has_own_rule(policy, LOOPBACK_4) ? PROXIED_4 : 0) |
           (has_own_rule(policy, LOOPBACK_6) ? PROXIED_6 : 0) |
           (has_own_rule(policy, address_of_number(HOSTNAME_ADDRESS)) ? PROXIED_OWN : 0) |
           (may_lead_out(policy, own_name()) ? PROXIED_NAME : 0);
}

void netns_proxy_variables(enum proxied_loopback proxied, string_list *variables)
{
    const char *proxy = arena_format("http://127.0.0.1:%d", PROXY_PORT);
    const char *name = proxied & PROXIED_NAME ? "" : own_name();
    const char *direct = arena_format("localhost,.localhost,0.0.0.0%s%s%s%s%s",
                                      proxied & PROXIED_4 ? "" : ",127.0.0.1",
                                      proxied & PROXIED_OWN ? "" : ",127.0.1.1", *name ? "," : "",
                                      name, proxied & PROXIED_6 ? "" : ",::1");
    /*
     * Every form of ALL_PROXY breaks a client that works without it. With socks5h://, Python's
     * httpx cannot even make a client unless an extra package is there. With http://, curl asks the
     * proxy to speak FTP for it.
     */
    const char *const settings[][2] = {
        {"http_proxy", proxy},  {"HTTP_PROXY", proxy}, {"https_proxy", proxy},
        {"HTTPS_PROXY", proxy}, {"no_proxy", direct},  {"NO_PROXY", direct},
    };

    for (size_t i = 0; i < COUNT(settings); i++)
        list_push(variables, arena_format("%s=%s", settings[i][0], settings[i][1]));
}
