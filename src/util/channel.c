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

static ssize_t send_with(int socket, const void *bytes, size_t length,
                         const struct channel_fds *fds, int flags)
{
    union control control = {0};
    struct iovec part = {(void *)bytes, length};
    struct msghdr packet = {.msg_iov = &part, .msg_iovlen = 1};

    if (fds && fds->count) {
        size_t size = fds->count * sizeof(int);
        packet.msg_control = &control;
        packet.msg_controllen = CMSG_SPACE(size);
        control.header.cmsg_level = SOL_SOCKET;
        control.header.cmsg_type = SCM_RIGHTS;
        control.header.cmsg_len = CMSG_LEN(size);
        memcpy(control.bytes + CMSG_LEN(0), fds->items, size);
    }
    return TEMP_FAILURE_RETRY(sendmsg(socket, &packet, flags | MSG_NOSIGNAL));
}

/* Adds descriptors to `fds`, which may be NULL. `*flags` becomes those of the message. */
static ssize_t receive_with(int socket, void *bytes, size_t size, struct channel_fds *fds,
                            int *flags)
{
    union control control;
    struct iovec part = {bytes, size};
    struct msghdr packet = {.msg_iov = &part, .msg_iovlen = 1};

    if (fds) {
        packet.msg_control = &control;
        packet.msg_controllen = CMSG_LEN((CHANNEL_MAX_FDS - fds->count) * sizeof(int));
    }
    ssize_t got = TEMP_FAILURE_RETRY(recvmsg(socket, &packet, *flags | MSG_CMSG_CLOEXEC));
    /* A peer that left with mail unread is reported once, and what it had sent is still there. */
    if (got < 0 && errno == ECONNRESET)
        got = TEMP_FAILURE_RETRY(recvmsg(socket, &packet, *flags | MSG_CMSG_CLOEXEC));
    if (got >= 0 && fds && CMSG_FIRSTHDR(&packet) && control.header.cmsg_type == SCM_RIGHTS) {
        const size_t count = (control.header.cmsg_len - CMSG_LEN(0)) / sizeof(int);
        memcpy(fds->items + fds->count, control.bytes + CMSG_LEN(0), count * sizeof(int));
        fds->count += count;
    }
    *flags = packet.msg_flags;
    return got;
}

pid_t channel_fork(int *channel)
{
    int ends[2];

    if (channel_open(ends) < 0)
        return -1;
    const pid_t child = fork();
    if (child >= 0)
        *channel = fd_take(&ends[child == 0]);
    fd_close(&ends[0]);
    fd_close(&ends[1]);
    return child;
}

int channel_send(int channel, const void *message, size_t size, const struct channel_fds *fds)
{
    return send_with(channel, message, size, fds, 0) < 0 ? -1 : 0;
}

int channel_receive(int channel, void *message, size_t size, struct channel_fds *fds)
{
    int flags = 0;

    if (fds)
        fds->count = 0;
    const ssize_t got = receive_with(channel, message, size, fds, &flags);
    if (got < 0)
        return -1;
    if ((size_t)got == size && !(flags & MSG_TRUNC))
        return 1;
    if (fds)
        channel_close_fds(fds);
    errno = EPROTO;
    return got ? -1 : 0;
}

ssize_t channel_write(int socket, const void *bytes, size_t length, const struct channel_fds *fds)
{
    return send_with(socket, bytes, length, fds, MSG_DONTWAIT);
}

ssize_t channel_read(int socket, void *bytes, size_t size, struct channel_fds *fds)
{
    int flags = MSG_DONTWAIT;
    const ssize_t got = receive_with(socket, bytes, size, fds, &flags);

    if (got <= 0 || !(flags & (MSG_CTRUNC | MSG_TRUNC)))
        return got;
    errno = flags & MSG_CTRUNC ? EMFILE : EPROTO;
    return -1;
}

void channel_close_fds(struct channel_fds *fds)
{
    while (fds->count)
        fd_close(&fds->items[--fds->count]);
}
