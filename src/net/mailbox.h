/*
 * One end of a channel, in an event loop. Sending never waits: what the peer has no room for is
 * queued, so two processes that both write cannot lock each other up.
 */
#pragma once

#include "util/channel.h"
#include "util/loop.h"

#include <sys/queue.h>

enum {
    MAILBOX_MESSAGE_MAX = 4096,
};

struct mailbox {
    struct loop *loop;
    struct watch watch;
    size_t incoming_size;
    /* Descriptors left in `fds` are closed afterwards. It may close the mailbox, but not free it.
     */
    void (*received)(struct mailbox *mailbox, void *message, struct channel_fds *fds);
    /* The peer is gone, broke the protocol or stopped reading. The mailbox is closed by then. */
    void (*broken)(struct mailbox *mailbox);
    STAILQ_HEAD(, letter) queue;
    size_t queued;
};

/* Takes over `fd`. The caller has filled in `loop`, the size and the handlers. -1 and errno. */
int mailbox_open(struct mailbox *mailbox, int fd);
/* Takes over `fd`, which may be -1. A failure shows later, as a call to broken(). */
void mailbox_send(struct mailbox *mailbox, const void *message, size_t size, int fd);
/* Waits until the peer has taken all that is queued, but no longer than this for a message. */
void mailbox_hurry(struct mailbox *mailbox, int patience_ms);
/* Harmless on one that is closed, or zeroed. */
void mailbox_close(struct mailbox *mailbox);
