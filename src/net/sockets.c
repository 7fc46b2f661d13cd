#include "net/sockets.h"

#include "util/fd.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <string.h>
#include <sys/resource.h>

enum {
    BACKLOG = 4096,
    NEARBY_MS = 5,
    RESERVED_FDS = 16,
};

union endpoint {
    struct sockaddr any;
    struct sockaddr_in four;
    struct sockaddr_in6 six;
};

const struct address LOOPBACK_4 = {{[10] = 0xff, 0xff, 127, 0, 0, 1}}, LOOPBACK_6 = {{[15] = 1}};

struct address address_of_number(uint32_t number)
{
    return address_from_v4(&(uint32_t){htonl(number)});
}

static union endpoint endpoint_of(const struct address *address, uint16_t port)
{
    union endpoint endpoint = {.six = {.sin6_family = AF_INET6, .sin6_port = htons(port)}};

    if (address_is_v4(address)) {
        endpoint.four.sin_family = AF_INET;
        memcpy(&endpoint.four.sin_addr, address->bytes + 12, 4);
    } else {
        memcpy(&endpoint.six.sin6_addr, address->bytes, 16);
    }
    return endpoint;
}

/*
 * Loopback has no queue to protect. BBR, where it is the default, would pace the bytes with a timer
 * for each burst. Reno is in every kernel, anyone may choose it, and accepted sockets inherit it.
 */
static int listen_unpaced(int fd)
{
    setsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, "reno", sizeof "reno");
    return listen(fd, BACKLOG);
}

int netns_listen(struct netns *netns, int type, const struct address *address, uint16_t port)
{
    union endpoint endpoint = endpoint_of(address, port);
    OWNED_FD fd = netns_socket(netns, endpoint.any.sa_family, type, 0);

    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) < 0 ||
        bind(fd, &endpoint.any, sizeof endpoint) < 0 ||
        (type == SOCK_STREAM && listen_unpaced(fd) < 0))
        return -1;
    return fd_take(&fd);
}

/* A step chooses how many connections are being made, and its limits are polled through files. */
static bool is_reserved(int fd)
{
    struct rlimit files;

    errno = EMFILE;
    return getrlimit(RLIMIT_NOFILE, &files) < 0 || (rlim_t)fd + RESERVED_FDS >= files.rlim_cur;
}

int netns_connect(struct netns *netns, const struct address *address, uint16_t port)
{
    union endpoint endpoint = endpoint_of(address, port);
    OWNED_FD fd = netns_socket(netns, endpoint.any.sa_family, SOCK_STREAM, 0);

    if (fd < 0 || is_reserved(fd) ||
        (connect(fd, &endpoint.any, sizeof endpoint) < 0 && errno != EINPROGRESS))
        return -1;
    return fd_take(&fd);
}

int netns_connect_loopback(struct netns *netns, const struct address *address, uint16_t port)
{
    OWNED_FD fd = netns_connect(netns, address, port);
    int problem = 0;

    if (fd < 0)
        return -1;
    /* One that is still waiting has found a server with a full backlog, and can wait in the relay.
     */
    poll(&(struct pollfd){fd, POLLOUT, 0}, 1, NEARBY_MS);
    getsockopt(fd, SOL_SOCKET, SO_ERROR, &problem, &(socklen_t){sizeof problem});
    errno = problem;
    return problem ? -1 : fd_take(&fd);
}

static struct target place_of(int socket, bool of_peer)
{
    union endpoint endpoint = {.six.sin6_port = 0};
    struct target place = {0};

    if ((of_peer ? getpeername : getsockname)(socket, &endpoint.any,
                                              &(socklen_t){sizeof endpoint}) < 0)
        return place;
    if (endpoint.any.sa_family == AF_INET)
        place.address = address_from_v4(&endpoint.four.sin_addr);
    else
        memcpy(&place.address, &endpoint.six.sin6_addr, sizeof place.address);
    place.port = ntohs(endpoint.four.sin_port);
    return place;
}

struct target socket_place(int socket)
{
    return place_of(socket, false);
}

struct target socket_peer(int socket)
{
    return place_of(socket, true);
}

uint64_t socket_cookie(int socket)
{
    uint64_t cookie = 0;

    getsockopt(socket, SOL_SOCKET, SO_COOKIE, &cookie, &(socklen_t){sizeof cookie});
    return cookie;
}

bool socket_is_unix(int socket)
{
    int family = 0;

    getsockopt(socket, SOL_SOCKET, SO_DOMAIN, &family, &(socklen_t){sizeof family});
    return family == AF_UNIX;
}

int socket_sever(int socket)
{
    if (socket_is_unix(socket))
        return shutdown(socket, SHUT_RDWR);
    return connect(socket, &(struct sockaddr){.sa_family = AF_UNSPEC}, sizeof(struct sockaddr));
}

bool socket_is_datagram(int socket)
{
    int type = 0;

    getsockopt(socket, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){sizeof type});
    return type == SOCK_DGRAM;
}
