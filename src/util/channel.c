#include "util/channel.h"

#include "util/fd.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

union control {
    char bytes[CMSG_SPACE(CHANNEL_MAX_FDS * sizeof(int))];
    struct cmsghdr header;
};

int channel_open(int ends[2])
{
    return socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends);
}

int channel_send(int channel, const void *message, size_t size, const struct channel_fds *fds)
{
    union control control = {0};
    struct iovec part = {(void *)message, size};
    struct msghdr packet = {.msg_iov = &part, .msg_iovlen = 1};

    if (fds && fds->count) {
        size_t length = fds->count * sizeof(int);
        packet.msg_control = &control;
        packet.msg_controllen = CMSG_SPACE(length);
        control.header.cmsg_level = SOL_SOCKET;
        control.header.cmsg_type = SCM_RIGHTS;
        control.header.cmsg_len = CMSG_LEN(length);
        memcpy(control.bytes + CMSG_LEN(0), fds->items, length);
    }
    return TEMP_FAILURE_RETRY(sendmsg(channel, &packet, MSG_NOSIGNAL)) < 0 ? -1 : 0;
}

int channel_receive(int channel, void *message, size_t size, struct channel_fds *fds)
{
    union control control;
    struct iovec part = {message, size};
    struct msghdr packet = {.msg_iov = &part, .msg_iovlen = 1};

    if (fds) {
        fds->count = 0;
        packet.msg_control = &control;
        packet.msg_controllen = sizeof control;
    }
    ssize_t got = TEMP_FAILURE_RETRY(recvmsg(channel, &packet, MSG_CMSG_CLOEXEC));
    /* A peer that left with mail unread is reported once, ahead of what it had sent. */
    if (got < 0 && errno == ECONNRESET)
        got = TEMP_FAILURE_RETRY(recvmsg(channel, &packet, MSG_CMSG_CLOEXEC));
    if (got < 0)
        return -1;

    if (fds && CMSG_FIRSTHDR(&packet) && control.header.cmsg_type == SCM_RIGHTS) {
        fds->count = (control.header.cmsg_len - CMSG_LEN(0)) / sizeof(int);
        memcpy(fds->items, control.bytes + CMSG_LEN(0), fds->count * sizeof(int));
    }
    if ((size_t)got == size && !(packet.msg_flags & MSG_TRUNC))
        return 1;
    if (fds)
        channel_close_fds(fds);
    errno = EPROTO;
    return got ? -1 : 0;
}

void channel_close_fds(struct channel_fds *fds)
{
    while (fds->count)
        fd_close(&fds->items[--fds->count]);
}
