#include "net/dial/records.h"

#include "net/dial/netlink.h"
#include "net/layout.h"
#include "net/sockets.h"
#include "util/fd.h"
#include "util/folders.h"
#include "util/path.h"

#include <errno.h>
#include <inttypes.h>
#include <linux/sock_diag.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <string.h>
#include <unistd.h>

#define ROUTES "routes"

const char *records_folder(const char *private_root)
{
    return path_join(path_parent(private_root), "sockets");
}

/* A record is a symbolic link, which one call writes whole. */
int records_put(const char *folder, const char *key, uint64_t value)
{
    const char *path = path_join(folder, key), *text = arena_format("%" PRIx64, value);

    if (symlink(text, path) == 0)
        return 0;
    return (errno == EEXIST ? unlink(path) : folder_make(folder)) < 0 ? -1 : symlink(text, path);
}

bool records_have(const char *folder, const char *key, uint64_t value)
{
    const char *text = link_read(AT_FDCWD, path_join(folder, key));

    return text && strcmp(text, arena_format("%" PRIx64, value)) == 0;
}

static const char *server_key(const struct target *place)
{
    char address[ADDRESS_TEXT_SIZE];

    address_format(&place->address, address);
    return arena_format("tcp-%s-%u", address, place->port);
}

/* The kernel never gives a cookie out twice, so the record of a closed socket matches nothing. */
int records_add_server(const char *folder, int socket)
{
    const struct target place = socket_local(socket);

    return records_put(folder, server_key(&place), socket_cookie(socket));
}

static uint64_t cookie_of(const struct inet_diag_msg *listener)
{
    return (uint64_t)listener->id.idiag_cookie[1] << 32 | listener->id.idiag_cookie[0];
}

bool records_have_server(const char *folder, const struct inet_diag_msg *listener)
{
    ARENA_SCOPE;
    struct target place = {"", address_from_v4(listener->id.idiag_src),
                           ntohs(listener->id.idiag_sport)};

    if (listener->idiag_family == AF_INET6)
        memcpy(&place.address, listener->id.idiag_src, sizeof place.address);
    return listener->idiag_state == TCP_LISTEN &&
           records_have(folder, server_key(&place), cookie_of(listener));
}

uint64_t records_find_server(const char *folder, const struct target *place)
{
    const bool is_v4 = address_is_v4(&place->address);
    const size_t skipped = is_v4 ? ADDRESS_V4_OFFSET / 8 : 0;
    struct inet_diag_req_v2 request = {
        .sdiag_family = is_v4 ? AF_INET : AF_INET6,
        .sdiag_protocol = IPPROTO_TCP,
        .id = {.idiag_sport = htons(place->port),
               .idiag_if = LOOPBACK_INDEX,
               .idiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE}}};
    struct netlink_batch batch = {.length = 0};
    struct {
        struct nlmsghdr header;
        struct inet_diag_msg listener;
    } reply = {0};
    OWNED_FD diag = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);

    memcpy(request.id.idiag_src, place->address.bytes + skipped, sizeof place->address - skipped);
    memcpy(request.id.idiag_dst, request.id.idiag_src, sizeof request.id.idiag_dst);
    netlink_begin(&batch, SOCK_DIAG_BY_FAMILY, 0, &request, sizeof request);
    /* The kernel answers within send(). */
    if (send(diag, batch.bytes, batch.length, 0) < 0 ||
        recv(diag, &reply, sizeof reply, MSG_DONTWAIT) != sizeof reply ||
        reply.header.nlmsg_type != SOCK_DIAG_BY_FAMILY)
        return 0;
    return records_have_server(folder, &reply.listener) ? cookie_of(&reply.listener) : 0;
}

int records_set_routes(const char *folder, const struct policy *policy, bool asks)
{
    ARENA_SCOPE;
    LIST(struct host_pattern) routes = {0};
    const char *path = path_join(folder, ROUTES);

    if (asks)
        list_push(&routes, {.kind = HOSTS_PUBLIC});
    list_each (rule, &policy->hosts)
        if (rule->allow &&
            (rule->pattern.kind == HOSTS_BLOCK || rule->pattern.kind == HOSTS_PUBLIC))
            list_push(&routes, rule->pattern);
    if (!routes.count)
        return unlink(path) < 0 && errno != ENOENT ? -1 : 0;
    if (folder_make(folder) < 0)
        return -1;
    return file_replace(AT_FDCWD, path, routes.items, routes.count * sizeof *routes.items);
}

/* On loopback, only ports that a rule lists: any other may be a server of the step's to come. */
static bool covers(const struct host_pattern *route, const struct target *target)
{
    uint16_t ports[2];

    if (!address_is_loopback(&target->address))
        return route->kind == HOSTS_PUBLIC ||
               address_in_block(&target->address, &route->address, route->prefix);
    if (route->kind != HOSTS_BLOCK || route->prefix != ADDRESS_BITS ||
        memcmp(&route->address, &target->address, sizeof route->address) != 0)
        return false;
    for (size_t i = host_pattern_ports(route, ports); i--;)
        if (ports[i] == target->port)
            return true;
    return false;
}

bool records_have_route(const char *folder, struct target *target)
{
    const struct target four = {.address = LOOPBACK_4, .port = target->port};
    const bool is_six = memcmp(&target->address, &LOOPBACK_6, sizeof LOOPBACK_6) == 0;
    BUFFER(routes, 64 << 20);
    bool is_routed = false;

    if (file_read(AT_FDCWD, path_join(folder, ROUTES), &routes) < 0)
        return false;
    const struct host_pattern *first = (const void *)routes.data;
    for (size_t i = 0; i < routes.length / sizeof *first; i++) {
        if (is_six && host_pattern_is_localhost(&first[i]) && covers(&first[i], &four)) {
            *target = four;
            return true;
        }
        is_routed |= covers(&first[i], target);
    }
    return is_routed;
}
