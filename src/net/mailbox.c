#include "net/mailbox.h"

#include "util/arena.h"
#include "util/fd.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    MAX_QUEUED = 8192,
    BATCH = 64, /* messages a turn, so that a flood cannot keep a limit from firing */
};

struct letter {
    STAILQ_ENTRY(letter) link;
    int fd;
    size_t size;
    char message[];
};

static bool is_open(const struct mailbox *mailbox)
{
    return mailbox->watch.events != 0;
}

/* The loop then reads an end of file, and no sender has to expect a handler to run. */
static void give_up(struct mailbox *mailbox)
{
    shutdown(mailbox->watch.fd, SHUT_RDWR);
}

/* Returns false if the message has to wait. Otherwise `fd` is closed. */
static bool deliver(struct mailbox *mailbox, const void *message, size_t size, int fd)
{
    int sent = channel_send(mailbox->watch.fd, message, size, &(struct channel_fds){{fd}, fd >= 0});

    /* To the peer this looks as if it had itself run out of descriptors. */
    if (sent < 0 && errno == ETOOMANYREFS)
        sent = channel_send(mailbox->watch.fd, message, size, NULL);
    if (sent < 0 && errno == EAGAIN)
        return false;
    if (sent < 0)
        give_up(mailbox);
    fd_close(&fd);
    return true;
}

static void drop_first(struct mailbox *mailbox)
{
    struct letter *letter = STAILQ_FIRST(&mailbox->queue);

    STAILQ_REMOVE_HEAD(&mailbox->queue, link);
    mailbox->queued--;
    free(letter);
}

static void watch_for_room(struct mailbox *mailbox)
{
    if (loop_watch(mailbox->loop, &mailbox->watch, EPOLLIN | (mailbox->queued ? EPOLLOUT : 0)) < 0)
        give_up(mailbox);
}

static void flush(struct mailbox *mailbox)
{
    for (struct letter *letter; (letter = STAILQ_FIRST(&mailbox->queue)); drop_first(mailbox))
        if (!deliver(mailbox, letter->message, letter->size, letter->fd))
            break;
    watch_for_room(mailbox);
}

static void on_ready(struct watch *watch, uint32_t events)
{
    struct mailbox *mailbox = OWNER_OF(watch, struct mailbox, watch);
    _Alignas(max_align_t) char message[MAILBOX_MESSAGE_MAX];
    struct channel_fds fds;

    if (events & EPOLLOUT)
        flush(mailbox);
    for (int left = loop_is_quiet(mailbox->loop) ? 1 : BATCH; left && is_open(mailbox); left--) {
        int got = channel_receive(watch->fd, message, mailbox->incoming_size, &fds);
        if (got < 0 && errno == EAGAIN)
            return;
        if (got <= 0) {
            mailbox_close(mailbox);
            mailbox->broken(mailbox);
            return;
        }
        mailbox->received(mailbox, message, &fds);
        channel_close_fds(&fds);
    }
}

int mailbox_open(struct mailbox *mailbox, int fd)
{
    mailbox->watch = (struct watch){.fd = fd, .ready = on_ready};
    STAILQ_INIT(&mailbox->queue);
    if (fcntl(fd, F_SETFL, O_NONBLOCK) == 0 &&
        loop_watch(mailbox->loop, &mailbox->watch, EPOLLIN) == 0)
        return 0;
    fd_close(&mailbox->watch.fd);
    return -1;
}

void mailbox_send(struct mailbox *mailbox, const void *message, size_t size, int fd)
{
    if (!mailbox->queued && deliver(mailbox, message, size, fd))
        return;

    struct letter *letter = mailbox->queued < MAX_QUEUED ? malloc(sizeof *letter + size) : NULL;
    if (!letter) {
        fd_close(&fd);
        give_up(mailbox);
        return;
    }
    *letter = (struct letter){.fd = fd, .size = size};
    memcpy(letter->message, message, size);
    STAILQ_INSERT_TAIL(&mailbox->queue, letter, link);
    mailbox->queued++;
    watch_for_room(mailbox);
}

void mailbox_hurry(struct mailbox *mailbox, int patience_ms)
{
    while (mailbox->queued &&
           TEMP_FAILURE_RETRY(
               poll(&(struct pollfd){mailbox->watch.fd, POLLOUT, 0}, 1, patience_ms)) > 0)
        flush(mailbox);
}

void mailbox_close(struct mailbox *mailbox)
{
    if (!is_open(mailbox))
        return;
    loop_close_watch(mailbox->loop, &mailbox->watch);
    for (struct letter *letter; (letter = STAILQ_FIRST(&mailbox->queue)); drop_first(mailbox))
        fd_close(&letter->fd);
}
