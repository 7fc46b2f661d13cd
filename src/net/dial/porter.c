#include "net/dial/porter.h"

#include "net/dial/helper.h"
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

    if (prctl(PR_SET_DUMPABLE, 0) < 0 || prctl(PR_SET_NAME, "sbx-porter") < 0 ||
        channel_receive(HELPER_CHANNEL, &request, sizeof request, &fds) <= 0 || fds.count != 1 ||
        setns(ioctl(fds.items[0], NS_GET_USERNS), CLONE_NEWUSER) < 0 ||
        setns(fds.items[0], CLONE_NEWNET) < 0)
        return EXIT_ERROR;
    do {
        OWNED_FD made = porter_socket(NULL, request.family, request.type, request.protocol);
        int problem = made < 0 ? errno : 0;
        channel_send(HELPER_CHANNEL, &problem, sizeof problem,
                     &(struct channel_fds){{made}, made >= 0});
    } while (channel_receive(HELPER_CHANNEL, &request, sizeof request, NULL) > 0);
    return 0;
}

void porter_aim(struct porter *porter, int socket)
{
    if (porter->namespace < 0)
        porter->namespace = ioctl(socket, SIOCGSKNS);
}

int porter_socket(struct porter *porter, int family, int type, int protocol)
{
    struct request request = {family, type, protocol};
    int problem = EIO;

    if (!porter)
        return socket(family, type | SOCK_NONBLOCK | SOCK_CLOEXEC, protocol);
    if (porter->pid && poll(&(struct pollfd){.fd = porter->channel}, 1, 0) > 0) {
        say("the porter died, and another takes its place");
        fd_close(&porter->channel);
        helper_stop(&porter->pid);
    }
    struct channel_fds fds = {{porter->namespace}, !porter->pid};
    if (!porter->pid && (porter->channel = helper_start(serve, &porter->pid)) < 0)
        return -1;
    if (channel_send(porter->channel, &request, sizeof request, &fds) == 0 &&
        channel_receive(porter->channel, &problem, sizeof problem, &fds) > 0 && fds.count)
        return fds.items[0];
    errno = problem ? problem : EMFILE;
    return -1;
}

void porter_stop(struct porter *porter)
{
    if (porter->pid)
        fd_close(&porter->channel);
    helper_stop(&porter->pid);
    fd_close(&porter->namespace);
}
