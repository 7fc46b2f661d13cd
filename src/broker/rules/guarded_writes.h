/*
 * What the broker does at guarded names, so that nothing untrusted is ever live on the host.
 *
 * A step that writes such a name gets a private file, which is mounted at that name for the step
 * alone. When its last writer has closed it, the classifier is asked: trusted content lands on the
 * host, and any other is held. So the step reads back what it wrote, and the host keeps what it
 * had.
 *
 * All of this runs in one thread, outside the sandbox's mount namespace, in a process that may
 * fork.
 */
#pragma once

#include "base/loop.h"
#include "jail/init.h"

struct guarded_writes;
struct write;

/* Called around each change that these rules make on the host in the step's name. */
struct write_observer {
    void (*before)(void *context, const struct write *write);
    void (*after)(void *context, const struct write *write);
    void *context;
};

struct write_answer {
    bool is_settled; /* if not, the broker goes on and makes the call */
    int error;       /* the call's errno, or 0 */
    int fd;          /* of an open that succeeded, for the broker to hand over and close; else -1 */
};

/* One for a sandbox. `handles` must stay open until guarded_writes_end(). */
struct guarded_writes *guarded_writes_new(const struct plan *plan, const int handles[HANDLES],
                                          struct loop *loop);

/* Before the broker answers any trapped call, wherever it leads: lands what has been closed. */
void guarded_writes_catch_up(struct guarded_writes *self);

/*
 * Before each write whose folder is the host's, also where the name itself is a mount. `mode` has
 * the step's umask taken off. The observer is that of the step which calls, and must last until
 * guarded_writes_forget_observer().
 */
struct write_answer guarded_writes_before(struct guarded_writes *self, const struct write *write,
                                          struct write_observer observer);

/*
 * When a step's last process has gone, or in a box its command. Calls `held` with each path that
 * was held since the last call, as the user knows it.
 */
void guarded_writes_step_ended(struct guarded_writes *self,
                               void (*held)(void *context, const char *path), void *context);

/* Before an observer goes away. What that step still has open is then landed unobserved. */
void guarded_writes_forget_observer(struct guarded_writes *self, const void *context);

/* When the sandbox has no process left, after guarded_writes_step_ended(). */
void guarded_writes_end(struct guarded_writes *self);
