#include "broker/observe/local_ports.h"

#include "net/dial/records.h"
#include "util/fd.h"
#include "util/words.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

enum {
    FRESH_MS = 1000, /* a test suite may connect to thousands of ports */
};

struct port_set {
    uint8_t bits[(UINT16_MAX + 1) / NBBY];
};

static struct port_set on_host, inside;
static uint64_t host_read_ms;

/* As /proc spells them on a little-endian machine: any address, and localhost's. */
static const char local_addresses[] =
    "00000000 0100007F 00000000000000000000000000000000 00000000000000000000000001000000 "
    "0000000000000000FFFF00000100007F";

/* The kernel lists the listening sockets first. */
static void add_listeners(int proc, const char *table, struct port_set *ports)
{
    OWNED_FD fd = openat(proc, table, O_RDONLY | O_CLOEXEC);
    FILE *file = fd < 0 ? NULL : fdopen(fd, "r");
    char line[256], address[33], port[5], state[3];

    if (!file)
        return;
    fd_take(&fd);
    while (fgets(line, sizeof line, file)) {
        if (sscanf(line, "%*s %32[0-9A-F]:%4s %*s %2s", address, port, state) != 3)
            continue;
        if (strtol(state, NULL, 16) != TCP_LISTEN)
            break;
        if (word_is_among(address, local_addresses))
            setbit(ports->bits, (uint16_t)strtol(port, NULL, 16));
    }
    fclose(file);
}

uint16_t local_port_of(const struct call *call)
{
    union {
        struct sockaddr_in four;
        struct sockaddr_in6 six;
    } given = {0};
    struct address address = {0};

    if (thread_read(call->thread, call->target.address, &given,
                    MIN((socklen_t)call->values[0], sizeof given)) < 0)
        return 0;
    if (given.four.sin_family == AF_INET)
        address = address_from_v4(&given.four.sin_addr);
    else if (given.six.sin6_family == AF_INET6)
        memcpy(&address, &given.six.sin6_addr, sizeof address);
    const bool is_local = memcmp(&address, &LOOPBACK_4, sizeof address) == 0 ||
                          memcmp(&address, &LOOPBACK_6, sizeof address) == 0;
    return is_local ? ntohs(given.four.sin_port) : 0;
}

static bool has_own_server(const struct spec *spec, uint16_t port)
{
    const char *records = records_folder(spec->private_root);

    return records_find_server(records, &(struct target){"", LOOPBACK_4, port}).cookie ||
           records_find_server(records, &(struct target){"", LOOPBACK_6, port}).cookie;
}

bool local_port_is_missed(const struct listener *listener, uint16_t port)
{
    if (!host_read_ms || clock_ms() - host_read_ms > FRESH_MS) {
        on_host = (struct port_set){0};
        add_listeners(AT_FDCWD, "/proc/self/net/tcp", &on_host);
        add_listeners(AT_FDCWD, "/proc/self/net/tcp6", &on_host);
        host_read_ms = clock_ms();
    }
    if (isclr(on_host.bits, port) || isset(inside.bits, port))
        return false;
    if (!listener->spec->private_root) {
        add_listeners(listener->handles[HANDLE_PROC], "1/net/tcp", &inside);
        add_listeners(listener->handles[HANDLE_PROC], "1/net/tcp6", &inside);
    } else if (has_own_server(listener->spec, port)) {
        setbit(inside.bits, port);
    }
    return isclr(inside.bits, port);
}

struct refusal local_port_refusal(const struct listener *listener, uint16_t port)
{
    const struct policy *policy = listener->policy;
    const struct target target = {.address = LOOPBACK_4, .port = port};
    const struct verdict verdict =
        policy_decide_network(policy, &target, &(struct destination){LOOPBACK_4, true});
    const char *name = arena_format("localhost:%u", port);

    /* The host's listener on a published port is sbx's own. */
    list_each (rule, &policy->published)
        if (rule->host == port)
            return (struct refusal){0};
    if (verdict.allowed || policy_mutes(policy, &target, &verdict))
        return (struct refusal){0};
    if (!*verdict.fix)
        return (struct refusal){"network", name, arena_string(verdict.why), NULL, false};
    return (struct refusal){"network", name,
                            "the sandbox has its own localhost, and that server is on the host's",
                            arena_format("--allow %s", name), false};
}
