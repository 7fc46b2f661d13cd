#include "net/ipc.h"

#include "util/arena.h"
#include "util/fd.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

enum {
    MAX_QUEUED = 8192,
    BATCH = 64, /* messages a turn, so that a flood cannot keep a limit from firing */
};

struct queued_message {
    STAILQ_ENTRY(queued_message) link;
    int fd;
    size_t size;
    char message[];
};

static bool is_open(const struct ipc *ipc)
{
    return ipc->watch.events != 0;
}

/* The loop then reads an end of file, and no sender has to expect a handler to run. */
static void give_up(struct ipc *ipc)
{
    shutdown(ipc->watch.fd, SHUT_RDWR);
}

/* Returns false if the message has to wait. Otherwise `fd` is closed. */
static bool deliver(struct ipc *ipc, const void *message, size_t size, int fd)
{
    int sent = channel_send(ipc->watch.fd, message, size, &(struct channel_fds){{fd}, fd >= 0});

    /* To the peer this looks as if it had itself run out of descriptors. */
    if (sent < 0 && errno == ETOOMANYREFS)
        sent = channel_send(ipc->watch.fd, message, size, NULL);
    if (sent < 0 && errno == EAGAIN)
        return false;
    if (sent < 0)
        give_up(ipc);
    fd_close(&fd);
    return true;
}

static void drop_first(struct ipc *ipc)
{
    struct queued_message *item = STAILQ_FIRST(&ipc->queue);

    STAILQ_REMOVE_HEAD(&ipc->queue, link);
    ipc->queued--;
    free(item);
}

static void watch_for_room(struct ipc *ipc)
{
    if (loop_watch(ipc->loop, &ipc->watch, EPOLLIN | (ipc->queued ? EPOLLOUT : 0)) < 0)
        give_up(ipc);
}

static void flush(struct ipc *ipc)
{
    for (struct queued_message *item; (item = STAILQ_FIRST(&ipc->queue)); drop_first(ipc))
        if (!deliver(ipc, item->message, item->size, item->fd))
            break;
    watch_for_room(ipc);
}

static void on_ready(struct watch *watch, uint32_t events)
{
    struct ipc *ipc = OWNER_OF(watch, struct ipc, watch);
    _Alignas(max_align_t) char message[IPC_MESSAGE_MAX];
    struct channel_fds fds;

    if (events & EPOLLOUT)
        flush(ipc);
    for (int left = loop_is_quiet(ipc->loop) ? 1 : BATCH; left && is_open(ipc); left--) {
        int got = channel_receive(watch->fd, message, ipc->incoming_size, &fds);
        if (got < 0 && errno == EAGAIN)
            return;
        if (got <= 0) {
            ipc_close(ipc);
            if (ipc->broken)
                ipc->broken(ipc);
            else
                ipc->loop->done = true;
            return;
        }
        ipc->received(ipc, message, &fds);
        channel_close_fds(&fds);
    }
}

int ipc_open(struct ipc *ipc, int fd)
{
    ipc->watch = (struct watch){.fd = fd, .ready = on_ready};
    STAILQ_INIT(&ipc->queue);
    if (fcntl(fd, F_SETFL, O_NONBLOCK) == 0 && loop_watch(ipc->loop, &ipc->watch, EPOLLIN) == 0)
        return 0;
    fd_close(&ipc->watch.fd);
    return -1;
}

void ipc_send(struct ipc *ipc, const void *message, size_t size, int fd)
{
    if (!ipc->queued && deliver(ipc, message, size, fd))
        return;

    struct queued_message *item = ipc->queued < MAX_QUEUED ? malloc(sizeof *item + size) : NULL;
    if (!item) {
        fd_close(&fd);
        give_up(ipc);
        return;
    }
    *item = (struct queued_message){.fd = fd, .size = size};
    memcpy(item->message, message, size);
    STAILQ_INSERT_TAIL(&ipc->queue, item, link);
    ipc->queued++;
    watch_for_room(ipc);
}

void ipc_flush(struct ipc *ipc, int timeout_ms)
{
    while (ipc->queued && fd_is_ready(ipc->watch.fd, POLLOUT, timeout_ms))
        flush(ipc);
}

void ipc_close(struct ipc *ipc)
{
    if (!is_open(ipc))
        return;
    loop_close_watch(ipc->loop, &ipc->watch);
    for (struct queued_message *item; (item = STAILQ_FIRST(&ipc->queue)); drop_first(ipc))
        fd_close(&item->fd);
}
