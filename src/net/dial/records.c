#include "net/dial/records.h"

#include "net/dial/netlink.h"
#include "net/dial/netns.h"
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
#include <stdlib.h>
#include <string.h>
#include <sys/fsuid.h>
#include <unistd.h>

#define ROUTES "routes"

enum {
    PORT_BITS = 16,
};

const char *records_folder(const char *private_root)
{
    return path_join(path_parent(private_root), "sockets");
}

struct file_ids {
    bool is_changed;
    uid_t user;
    gid_t group;
};

/* Where root runs the step as another user, that user owns the folder above, and may put links in
 * it. */
static struct file_ids use_ids_of_owner(const char *folder)
{
    struct stat above;

    if (geteuid() != 0 || lstat(path_parent(folder), &above) < 0 || !above.st_uid)
        return (struct file_ids){.is_changed = false};
    const gid_t group = (gid_t)setfsgid(above.st_gid);
    return (struct file_ids){true, (uid_t)setfsuid(above.st_uid), group};
}

static void restore_ids(const struct file_ids *ids)
{
    if (!ids->is_changed)
        return;
    setfsuid(ids->user);
    setfsgid(ids->group);
}

#define AS_OWNER_OF(folder)                                                   \
    __attribute__((cleanup(restore_ids), unused)) const struct file_ids ids = \
        use_ids_of_owner(folder)

/* A record is a symbolic link, which one call writes whole. */
int records_put(const char *folder, const char *key, uint64_t value)
{
    const char *path = path_join(folder, key), *text = arena_format("%" PRIx64, value);
    AS_OWNER_OF(folder);

    if (symlink(text, path) == 0)
        return 0;
    return (errno == EEXIST ? unlink(path) : folder_make(folder)) < 0 ? -1 : symlink(text, path);
}

uint64_t records_get(const char *folder, const char *key)
{
    AS_OWNER_OF(folder);
    const char *text = link_read(AT_FDCWD, path_join(folder, key));

    return text ? strtoull(text, NULL, 16) : 0;
}

static const char *key_of(const char *side, const struct address *address, uint16_t port)
{
    char text[ADDRESS_TEXT_SIZE];

    address_format(address, text);
    return arena_format("%s-%s-%u", side, text, port);
}

/*
 * The record for the port on the host holds the cookie, which the kernel never gives out twice, and
 * the port inside. The record for the port inside only says where to look.
 */
int records_add_server(const char *folder, int socket, uint16_t port)
{
    const struct target real = socket_local(socket);

    if (records_put(folder, key_of("host", &real.address, real.port),
                    socket_cookie(socket) << PORT_BITS | port) < 0)
        return -1;
    return port == real.port
               ? 0
               : records_put(folder, key_of("inside", &real.address, port), real.port);
}

static uint64_t cookie_of(const struct inet_diag_msg *socket)
{
    return (uint64_t)socket->id.idiag_cookie[1] << 32 | socket->id.idiag_cookie[0];
}

static struct target place_of(const struct inet_diag_msg *socket)
{
    struct target place = {"", address_from_v4(socket->id.idiag_src),
                           ntohs(socket->id.idiag_sport)};

    if (socket->idiag_family == AF_INET6)
        memcpy(&place.address, socket->id.idiag_src, sizeof place.address);
    return place;
}

uint16_t records_port_inside(const char *folder, const struct inet_diag_msg *listener)
{
    ARENA_SCOPE;
    const struct target place = place_of(listener);
    const uint64_t record = records_get(folder, key_of("host", &place.address, place.port));

    return listener->idiag_state == TCP_LISTEN && record >> PORT_BITS == cookie_of(listener)
               ? (uint16_t)record
               : 0;
}

/* Returns the socket on which the kernel has answered, as it does within send(); or -1. */
static int ask_kernel(const struct inet_diag_req_v2 *request, uint16_t flags)
{
    struct netlink_batch batch = {.length = 0};
    OWNED_FD diag = netns_socket(NULL, AF_NETLINK, SOCK_RAW, NETLINK_SOCK_DIAG);

    netlink_begin(&batch, SOCK_DIAG_BY_FAMILY, flags, request, sizeof *request);
    return send(diag, batch.bytes, batch.length, 0) < 0 ? -1 : fd_take(&diag);
}

/* The listener that a connection on the host's loopback would reach. Zeroed if there is none. */
static struct inet_diag_msg find_listener(const struct address *address, uint16_t port)
{
    const bool is_v4 = address_is_v4(address);
    const size_t skipped = is_v4 ? ADDRESS_V4_OFFSET / 8 : 0;
    struct inet_diag_req_v2 request = {
        .sdiag_family = is_v4 ? AF_INET : AF_INET6,
        .sdiag_protocol = IPPROTO_TCP,
        .id = {.idiag_sport = htons(port),
               .idiag_if = LOOPBACK_INDEX,
               .idiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE}}};
    struct {
        struct nlmsghdr header;
        struct inet_diag_msg listener;
    } reply = {0};

    memcpy(request.id.idiag_src, address->bytes + skipped, sizeof *address - skipped);
    memcpy(request.id.idiag_dst, request.id.idiag_src, sizeof request.id.idiag_dst);
    OWNED_FD diag = ask_kernel(&request, 0);
    if (recv(diag, &reply, sizeof reply, 0) != sizeof reply ||
        reply.header.nlmsg_type != SOCK_DIAG_BY_FAMILY)
        return (struct inet_diag_msg){0};
    return reply.listener;
}

struct own_server records_find_server(const char *folder, const struct target *place)
{
    ARENA_SCOPE;
    const struct address bound[] = {place->address, address_of_number(INADDR_ANY), {{0}}};

    for (size_t i = 0; i <= COUNT(bound); i++) {
        const uint16_t port =
            i < COUNT(bound)
                ? (uint16_t)records_get(folder, key_of("inside", &bound[i], place->port))
                : place->port;
        if (!port)
            continue;
        const struct inet_diag_msg listener = find_listener(&place->address, port);
        if (place->port && records_port_inside(folder, &listener) == place->port)
            return (struct own_server){cookie_of(&listener), port};
    }
    return (struct own_server){0};
}

struct target records_find_accepted(const char *folder, int family, ino_t inode)
{
    const struct inet_diag_req_v2 request = {.sdiag_family = (uint8_t)family,
                                             .sdiag_protocol = IPPROTO_TCP,
                                             .idiag_states =
                                                 1U << TCP_ESTABLISHED | 1U << TCP_CLOSE_WAIT};
    OWNED_FD diag = ask_kernel(&request, NLM_F_DUMP);
    struct nlmsghdr replies[2048];

    for (ssize_t length; (length = recv(diag, replies, sizeof replies, 0)) > 0;) {
        for (struct nlmsghdr *reply = replies; NLMSG_OK(reply, (size_t)length);
             reply = NLMSG_NEXT(reply, length)) {
            const struct inet_diag_msg *socket = NLMSG_DATA(reply);
            if (reply->nlmsg_type != SOCK_DIAG_BY_FAMILY || socket->idiag_inode != inode)
                continue;
            struct target place = place_of(socket);
            const struct inet_diag_msg listener = find_listener(&place.address, place.port);
            place.port = records_port_inside(folder, &listener);
            return place;
        }
    }
    return (struct target){.port = 0};
}

int records_set_routes(const char *folder, const struct policy *policy, bool asks)
{
    ARENA_SCOPE;
    LIST(struct host_pattern) routes = {0};
    const char *path = path_join(folder, ROUTES);
    AS_OWNER_OF(folder);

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
    AS_OWNER_OF(folder);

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
