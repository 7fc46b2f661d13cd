#include "net/dial/netns.h"

#include "net/helper.h"
#include "util/channel.h"
#include "util/fd.h"
#include "util/say.h"

#include <errno.h>
#include <linux/nsfs.h>
#include <linux/sockios.h>
#include <poll.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/socket.h>

struct request {
    int family, type, protocol;
};

static int serve(void)
{
    struct channel_fds fds;
    struct request request;

    if (prctl(PR_SET_DUMPABLE, 0) < 0 || prctl(PR_SET_NAME, "sbx-netns") < 0 ||
        channel_receive(HELPER_CHANNEL, &request, sizeof request, &fds) <= 0 || fds.count != 1 ||
        setns(ioctl(fds.items[0], NS_GET_USERNS), CLONE_NEWUSER) < 0 ||
        setns(fds.items[0], CLONE_NEWNET) < 0)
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
    struct request request = {family, type, protocol};
    int problem = EIO;

    if (!netns)
        return socket(family, type | SOCK_NONBLOCK | SOCK_CLOEXEC, protocol);
    if (netns->pid && poll(&(struct pollfd){.fd = netns->channel}, 1, 0) > 0) {
        say("the process that connects to the step's ports died, and was started again");
        fd_close(&netns->channel);
        helper_stop(&netns->pid);
    }
    struct channel_fds fds = {{netns->namespace}, !netns->pid};
    if (!netns->pid && (netns->channel = helper_start(serve, &netns->pid)) < 0)
        return -1;
    if (channel_send(netns->channel, &request, sizeof request, &fds) == 0 &&
        channel_receive(netns->channel, &problem, sizeof problem, &fds) > 0 && fds.count)
        return fds.items[0];
    errno = problem ? problem : EMFILE;
    return -1;
}

void netns_stop(struct netns *netns)
{
    if (netns->pid)
        fd_close(&netns->channel);
    helper_stop(&netns->pid);
    fd_close(&netns->namespace);
}
