/*
 * One change that a step asks to make in a tree of the host's, as the broker has resolved it. The
 * broker shows it to the guards and to undo, before and after it makes the call:
 *
 *     guarded_writes_before(), undo_before(), the call, undo_after(), guarded_writes_after()
 *
 * The hooks run one at a time, with sbx's own rights and view of the host, while the step's thread
 * waits. Whatever is here is gone when the last returns, and the broker may rewind the arena then.
 */
#pragma once

#include <stdbool.h>
#include <sys/stat.h>
#include <sys/types.h>

enum write_kind {
    WRITE_OPEN, /* for writing, or with O_CREAT or O_TRUNC. O_TMPFILE shows only as a WRITE_LINK. */
    WRITE_TRUNCATE,
    WRITE_MKDIR,
    WRITE_MKNOD,
    WRITE_SYMLINK,
    WRITE_LINK,
    WRITE_RENAME,
    WRITE_UNLINK,
    WRITE_RMDIR,
    WRITE_CHMOD,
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
    enum write_kind kind;
    struct write_target target;
    /* Of a rename or a link. For a file with no name (O_TMPFILE), only `before` is filled in. */
    struct write_target source;
    int source_file;       /* of a link: O_PATH of the very file that gets the name; else -1 */
    int flags;             /* of open(2) or renameat2(2) */
    mode_t mode;           /* less the umask. With the file's type for a mknod. */
    mode_t umask;          /* the caller's, if the call may make a file */
    off_t length;          /* of a truncation */
    const char *link_text; /* of a symlink */
    pid_t thread;          /* the caller */

    /* For the hooks that come after the call: */
    int problem; /* its errno value, or 0 */
    int opened;  /* of an open that succeeded: the step's descriptor, still the broker's; else -1 */
};
