/*
 * A SOCK_SEQPACKET pair between one of sbx's processes and a helper. A message is one fixed-size
 * struct, and may carry descriptors (SCM_RIGHTS). All calls return -1 and errno.
 */
#pragma once

#include <sys/types.h>

enum {
    CHANNEL_MAX_FDS = 128,
};

struct channel_fds {
    int items[CHANNEL_MAX_FDS];
    size_t count;
};

int channel_open(int ends[2]);
/* As fork(), and each of the two gets its end of a new channel in *channel. */
pid_t channel_fork(int *channel);
/* `fds` may be NULL. The sender keeps its own copies. */
int channel_send(int channel, const void *message, size_t size, const struct channel_fds *fds);
/*
 * Returns 1 for a message and 0 once the peer is gone. A message of another size is EPROTO. With
 * `fds` NULL, descriptors are dropped. Fewer arrive than were sent if the receiver has run out.
 */
int channel_receive(int channel, void *message, size_t size, struct channel_fds *fds);
void channel_close_fds(struct channel_fds *fds);

/* As write() and read() on any UNIX socket, but they never wait. Descriptors are added to `fds`. */
ssize_t channel_write(int socket, const void *bytes, size_t length, const struct channel_fds *fds);
ssize_t channel_read(int socket, void *bytes, size_t size, struct channel_fds *fds);
