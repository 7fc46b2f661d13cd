/* The system calls that the broker takes, read from their many forms into one. */
#pragma once

#include "broker/writes/write.h"
#include "executor/notify.h"

#include <limits.h>

/* A call in which a thread of the step waits. */
struct trapped_call {
    int listener;
    uint64_t id;
    pid_t thread;
    int number;
    const uint64_t *arguments;
};

struct request_path {
    int from; /* a descriptor of the thread's, or AT_FDCWD */
    char text[PATH_MAX];
};

struct write_request {
    enum write_kind kind;
    struct request_path target, source; /* for a symlink, `source` holds its text */
    int flags;
    mode_t mode;
    uint64_t resolve; /* of an openat2 */
    off_t length;
    unsigned device;
};

/* Has the filter hold them. Changes of mode are not among them (broker/permissions.h). */
void request_hold(struct notify *notify);
bool request_is_known(int number);
/*
 * Returns 1, or 0 if the call writes nothing, or -1 and errno where the kernel would refuse the
 * arguments themselves.
 */
int request_read(const struct trapped_call *call, struct write_request *request);
