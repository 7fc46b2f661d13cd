#include "net/dial/netns.h"

#include "net/dial/spawn.h"
#include "seccomp/seccomp.h"
#include "util/channel.h"
#include "util/fd.h"
#include "util/say.h"

#include <errno.h>
#include <linux/nsfs.h>
#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

enum {
    BACKLOG = 4096,
    LOOPBACK_MS = 5,
    RESERVED_FDS = 16,
};

union endpoint {
    struct sockaddr any;
    struct sockaddr_in four;
    struct sockaddr_in6 six;
};

struct socket_request {
    int family, type, protocol;
};

static int serve(void)
{
    struct channel_fds fds;
    struct socket_request request;
    struct error error;

    if (prctl(PR_SET_DUMPABLE, 0) < 0 || prctl(PR_SET_NAME, "sbx-netns") < 0)
        return EXIT_ERROR;
    if (channel_receive(HELPER_CHANNEL, &request, sizeof request, &fds) <= 0 || fds.count != 1)
        return EXIT_ERROR;
    int owner = ioctl(fds.items[0], NS_GET_USERNS);
    if (setns(owner, CLONE_NEWUSER) < 0 || setns(fds.items[0], CLONE_NEWNET) < 0)
        return EXIT_ERROR;
    /* It keeps its capabilities there: netlink checks those of whoever made the socket. */
    if (seccomp_install(HELPER_FILTER(netns), &error) < 0)
        return EXIT_ERROR;
    do {
        OWNED_FD made = netns_socket(NULL, request.family, request.type, request.protocol);
        int problem = made < 0 ? errno : 0;
        channel_send(HELPER_CHANNEL, &problem, sizeof problem,
                     &(struct channel_fds){{made}, made >= 0});
    } while (channel_receive(HELPER_CHANNEL, &request, sizeof request, NULL) > 0);
    return 0;
}

void netns_attach(struct netns *netns, int socket)
{
    if (netns->namespace < 0)
        netns->namespace = ioctl(socket, SIOCGSKNS);
}

int netns_socket(struct netns *netns, int family, int type, int protocol)
{
    struct socket_request request = {family, type, protocol};
    int problem = EIO;

    if (!netns)
        return socket(family, type | SOCK_NONBLOCK | SOCK_CLOEXEC, protocol);
    if (netns->pid > 0 && fd_is_ready(netns->channel, 0, 0)) {
        say("the process that connects to the step's ports died, and was started again");
        fd_close(&netns->channel);
        helper_stop(&netns->pid);
    }
    struct channel_fds fds = {{netns->namespace}, netns->pid <= 0};
    if (netns->pid <= 0 && (netns->pid = helper_fork(&netns->channel)) == 0)
        _exit(serve());
    if (netns->pid < 0)
        return -1;
    if (channel_send(netns->channel, &request, sizeof request, &fds) == 0 &&
        channel_receive(netns->channel, &problem, sizeof problem, &fds) > 0 && fds.count)
        return fds.items[0];
    errno = problem ? problem : EMFILE;
    return -1;
}

void netns_stop(struct netns *netns)
{
    if (netns->pid > 0)
        fd_close(&netns->channel);
    helper_stop(&netns->pid);
    fd_close(&netns->namespace);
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

    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) < 0)
        return -1;
    if (bind(fd, &endpoint.any, sizeof endpoint) < 0 ||
        (type == SOCK_STREAM && listen_unpaced(fd) < 0))
        return -1;
    return fd_take(&fd);
}

/* Keeps a few descriptors free, or a flood of connections would stop the polling of limits. */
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

    if (fd < 0)
        return -1;
    /* One that is still waiting has met a full backlog, and can go on waiting in the relay. */
    fd_is_ready(fd, POLLOUT, LOOPBACK_MS);
    errno = socket_option(fd, SO_ERROR);
    return errno ? -1 : fd_take(&fd);
}
