#include "net/dial/route.h"

#include "net/dial/netlink.h"
#include "util/fd.h"

#include <errno.h>
#include <linux/rtnetlink.h>
#include <string.h>
#include <sys/socket.h>

/* The front of a reply. The kernel drops what does not fit. */
struct route_reply {
    struct nlmsghdr header;
    union {
        struct rtmsg route;
        int negative_errno;
    };
};

static int is_local(int *netlink, const struct address *address)
{
    bool is_v4 = address_is_v4(address);
    struct rtmsg route = {.rtm_family = is_v4 ? AF_INET : AF_INET6,
                          .rtm_dst_len = is_v4 ? 32 : 128};
    struct netlink_batch batch = {.length = 0};
    struct route_reply reply = {0};

    netlink_begin(&batch, RTM_GETROUTE, 0, &route, sizeof route);
    netlink_put_address(&batch, RTA_DST, address);
    if (*netlink < 0)
        *netlink = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);
    /* The kernel answers within send(), so this never waits. */
    if (*netlink < 0 || send(*netlink, batch.bytes, batch.length, 0) < 0 ||
        recv(*netlink, &reply, sizeof reply, MSG_DONTWAIT) < 0) {
        /* So that a late reply is never taken for the next question's. */
        fd_close(netlink);
        return -1;
    }
    if (reply.header.nlmsg_type == RTM_NEWROUTE)
        return reply.route.rtm_type == RTN_LOCAL || reply.route.rtm_type == RTN_ANYCAST;

    /* No route, an unreachable, prohibit or blackhole route, or a kernel without IPv6. */
    errno = -reply.negative_errno;
    return errno == ENETUNREACH || errno == EHOSTUNREACH || errno == EACCES || errno == EINVAL ||
                   (errno == EOPNOTSUPP && !address_is_v4(address))
               ? 0
               : -1;
}

int route_is_local(int *netlink, const struct address *address)
{
    struct address plain = address_unwrap(address);
    int answer = is_local(netlink, address);

    /* Either may be this machine's: behind a 6to4 router, the wrapped one is the router's. */
    return answer || memcmp(&plain, address, sizeof plain) == 0 ? answer
                                                                : is_local(netlink, &plain);
}
