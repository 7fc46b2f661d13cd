/*
 * A system call that the step's seccomp filter has trapped, and the services and observers that the
 * listener gives it to. The calling thread sleeps in the kernel until the call is answered.
 *
 * Linux has up to five calls for one operation, such as chmod, fchmod and fchmodat. One table in
 * call.c says where each has its arguments, so that the rest of the broker sees a single form.
 */
#pragma once

#include "broker/listener.h"
#include "broker/thread.h"

#include <fcntl.h>

enum operation {
    OP_OTHER,
    OP_OPEN,
    OP_TRUNCATE,
    OP_MKDIR,
    OP_MKNOD,
    OP_SYMLINK,
    OP_LINK,
    OP_RENAME,
    OP_UNLINK,
    OP_RMDIR,
    OP_CHMOD,
    OP_CHOWN,
    OP_SETXATTR,
    OP_REMOVEXATTR,
    OP_UTIMES,
    OP_STAT,
    OP_READLINK,
    OP_EXAMINE, /* reads attributes or a file system's status, or sets up inotify */
    OP_CHDIR,
    OP_EXEC,
    OP_CONNECT,
    OP_SOCKET, /* any other call on a socket */
    OP_SIGACTION,
    OP_PTRACE,
};

/* A set of operations has the bit 1 << operation for each. */
enum {
    OPS_OF_WRITE_BROKER = (1 << OP_CHMOD) - (1 << OP_OPEN),
    OPS_BY_PATH_ONLY = 1 << 30, /* leaves out fchmod() and its like */
    OPEN_WRITING_FLAGS = O_WRONLY | O_RDWR | O_CREAT | O_TRUNC,
};

struct path_argument {
    int from;         /* a descriptor of the caller's, or AT_FDCWD */
    uint64_t address; /* of the text, in the caller's memory */
};

/* Plain data, so that a service can keep it and answer later. */
struct call {
    struct listener *listener;
    uint64_t id;
    pid_t thread;
    int number;
    uint64_t arguments[6];

    /* From call_decode(): */
    enum operation operation;
    struct path_argument target, source; /* `source` is a rename's or a link's first path */
    bool by_descriptor;                  /* there is no path, and `target.from` is the file */
    int flags;
    uint64_t values[4]; /* the other arguments, in order: a mode, a length, an owner and a group */
};

void call_decode(struct call *call);
/* Whether a call of OP_STAT asks for a right, and not for a status. */
bool call_is_access(const struct call *call);
/*
 * Has the filter trap the calls of a set of operations. `condition.argument` counts from the flags
 * if `letter` is 'f', and from the first value if it is 'v'. A call with none is always trapped.
 */
void operations_trap(struct traps *traps, unsigned operations, char letter,
                     struct trapped_call condition);

/* Lets the call go on: to the write broker if there is one, else to the kernel. */
void call_continue(const struct call *call);
void call_leave_to_kernel(const struct call *call);
/* Ends the call with an errno value, or if that is 0, with success. */
void call_finish(const struct call *call, int problem);
/* Ends it with success and a number. */
void call_succeed(const struct call *call, long value);
/* Gives the caller a copy of `fd`. Returns its number there, or -1 and errno. */
int call_add_descriptor(const struct call *call, int fd, bool closes_on_exec);
/* Ends an open by giving the caller a copy of `fd`, which this closes. */
void call_return_descriptor(const struct call *call, int fd, bool closes_on_exec);
/* Serves the call anew in a few milliseconds. No signal interrupts it, as none would a slow disk.
 */
void call_postpone(const struct call *call);
/* Ask between reading from `thread` and acting: if the caller has died, its id may be another's. */
bool call_is_waiting(const struct call *call);
/* Whether the caller sees the sandbox's mounts, and has not made a namespace of its own. */
bool call_shares_mounts(const struct call *call);

struct service {
    unsigned operations;
    bool (*claims)(int number); /* further calls, which have no operation; or NULL */
    const char *loss;           /* what the user is told if there is no listener, or NULL */
    /* Must not block, and must see to it that the call is answered. Its arena memory is freed. */
    void (*take)(struct service *self, const struct call *call);
    void (*stop)(struct service *self, bool has_successor); /* or NULL */
};

/* Each has the filter trap what it needs. NULL if the step does not need that service. */
struct service *permissions_new(struct listener *listener);
struct service *renames_new(struct listener *listener);
struct service *sockets_new(struct listener *listener);
struct service *restarts_new(struct listener *listener); /* last: it looks at what is trapped */
