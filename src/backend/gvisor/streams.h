/*
 * The caller's descriptors, made fit to hand to gVisor. It turns O_NONBLOCK on in whatever it gets,
 * and writes a file at an offset of its own. The caller, who shares both, must see neither.
 */
#pragma once

#include "backend/gvisor/warrant.h"
#include "util/channel.h"

struct streams {
    LIST(struct stream_copier {
        pid_t pid;
        int end; /* of its pipe, until it is sent */
        dev_t device;
        ino_t inode;
    })
    copiers;
    LIST(struct stream_loan {
        int fd;
        int flags;
    })
    loans; /* sent as they are, and restored after */
};

/* Appends one descriptor to `sent` for each that it adds to the warrant. */
int streams_prepare(struct streams *self, struct warrant *warrant, struct channel_fds *sent,
                    struct error *error);
bool streams_own(const struct streams *self, pid_t pid);
/* Once runsc is told to die: waits until all that the step wrote is in its files. */
void streams_finish(struct streams *self);
