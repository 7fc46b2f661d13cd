/*
 * One write of a checked step, in the two forms that the broker passes around: the request as the
 * step made it, and the write with its paths resolved. If that falls in a tree of the host's, the
 * broker shows it to the guards and to undo, with sbx's own rights, while the step's thread waits:
 *
 *     guarded_writes_before(), undo_before(), the call, undo_after(), guarded_writes_after()
 */
#pragma once

#include "broker/call.h"
#include "broker/lookup.h"

struct request_path {
    int from; /* a descriptor of the thread's, or AT_FDCWD */
    char text[PATH_MAX];
};

/* Read once from the caller's memory, and checked as the kernel would check it. */
struct write_request {
    enum operation operation;
    struct request_path target, source; /* for a symlink, `source` holds its text */
    int flags;
    mode_t mode;
    uint64_t resolve; /* of an openat2 */
    off_t length;
    unsigned device;
};

/* A name in a folder. Links that the call follows have been followed. */
struct write_target {
    int folder;            /* O_PATH, on the step's own mount: what is read-only there stays so */
    const char *name;      /* one component */
    const char *host_path; /* absolute, with no link in it */
    const char *path;      /* the same as the step sees it, which differs under `bind-write` */
    struct stat before;    /* of the name itself; st_mode is 0 if it is missing */
};

struct write {
    enum operation operation; /* up to OP_CHMOD. An O_TMPFILE shows only when it is linked. */
    struct write_target target;
    /* Of a rename or a link. For a file with no name (O_TMPFILE), only `before` is filled in. */
    struct write_target source;
    int source_file;       /* of a link: O_PATH of the very file that gets the name; else -1 */
    int flags;             /* of open(2) or renameat2(2) */
    mode_t mode;           /* less the umask. With the file's type for a mknod. */
    off_t length;          /* of a truncation */
    const char *link_text; /* of a symlink */
    int problem;           /* after the call: its errno value, or 0 */
};

/* Results beside the errno values. After all but the first, the call is served anew. */
enum {
    WRITE_LEFT_TO_KERNEL = -1,
    WRITE_NAME_CHANGED = -2, /* another process has changed it since it was looked up */
    WRITE_WOULD_WAIT = -3,   /* for a FIFO's reader, or a lease's holder */
    WRITE_LOCKED_OUT = -4,   /* another step is in the middle of a write */
};

/* Returns 0, WRITE_LEFT_TO_KERNEL if the call writes nothing, or the kernel's errno value. */
int request_read(const struct call *call, struct write_request *request);

struct write_job {
    const struct call *call;
    const struct write_request *request;
    const struct found *target, *source;
    mode_t umask;
    int *opened; /* gets the descriptor of an open that succeeds */
    const char *link_text;
};

/*
 * Makes the call of a `struct write_job`, with the step's rights and umask. No link is followed and
 * nothing waits. Returns 0, one of the results above, or the errno value that the step would get.
 */
int request_perform(void *context);
