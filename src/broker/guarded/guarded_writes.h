/*
 * What the broker does at guarded names, so that nothing untrusted is ever live on the host.
 *
 * A step that writes such a name gets a private file, which is mounted at that name in the sandbox
 * alone. When its last writer has closed it, the classifier is asked: trusted content lands on the
 * host, and any other is held. So the step reads back what it wrote, and the host keeps what it
 * had.
 *
 * All of this runs in one thread, outside the sandbox's mount namespace, in a process that may
 * fork. What these rules write on the host, they record for undo themselves.
 */
#pragma once

#include "broker/listener.h"
#include "broker/writes/write.h"
#include "util/loop.h"

struct guarded_writes;

struct write_answer {
    bool is_settled; /* if not, the broker goes on and makes the call */
    int error;       /* the call's errno, or 0 */
    int fd;          /* of an open that succeeded, for the broker to hand over and close; else -1 */
};

/* The handles must stay open until guarded_writes_end(). */
struct guarded_writes *guarded_writes_new(const struct spec *spec,
                                          const struct sandbox_handles *sandbox, struct loop *loop);

/* Before the broker looks at any held call, wherever it leads: lands what has been closed. */
void guarded_writes_catch_up(struct guarded_writes *self);

/* Before each write whose folder is the host's, also where the name itself is a mount. */
struct write_answer guarded_writes_before(struct guarded_writes *self, const struct write *write);
/* After one that went on, whether it succeeded or not. */
void guarded_writes_after(struct guarded_writes *self, const struct write *write);

/*
 * When a step's command has ended. Holds all that is closed, and calls `held`
 * with each path that was held since the last call, as the user knows it.
 */
void guarded_writes_step_ended(struct guarded_writes *self,
                               void (*held)(void *context, const char *path), void *context);

/* When the step has no process left, or nothing serves them any more. */
void guarded_writes_end(struct guarded_writes *self);
