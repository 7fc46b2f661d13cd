/*
 * One end of a channel (util/channel.h) between two of sbx's processes, in an event loop. Sending
 * never blocks: what the peer has no room for is queued, so two processes that both write cannot
 * deadlock.
 */
#pragma once

#include "util/channel.h"
#include "util/loop.h"
#include "util/queue.h"

enum {
    IPC_MESSAGE_MAX = 4096,
};

struct ipc {
    struct loop *loop;
    struct watch watch;
    size_t incoming_size;
    /* Descriptors left in `fds` are closed afterwards. It may close the ipc, but not free it. */
    void (*received)(struct ipc *ipc, void *message, struct channel_fds *fds);
    /* The peer is gone or at fault. The ipc is closed, and may be freed. NULL ends the loop. */
    void (*broken)(struct ipc *ipc);
    STAILQ_HEAD(, queued_message) queue;
    size_t queued;
};

/* Takes over `fd`. The caller has filled in `loop`, the size and the handlers. -1 and errno. */
int ipc_open(struct ipc *ipc, int fd);
/* Takes over `fd`, which may be -1. A failure shows later, as a call to broken(). */
void ipc_send(struct ipc *ipc, const void *message, size_t size, int fd);
/* Waits until the peer has taken all that is queued, but no longer than this for a message. */
void ipc_flush(struct ipc *ipc, int timeout_ms);
/* Harmless on one that is closed, or zeroed. */
void ipc_close(struct ipc *ipc);
