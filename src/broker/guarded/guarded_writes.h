/*
 * What the broker does at guarded names, so that nothing untrusted is ever live on the host.
 *
 * A step that writes such a name gets a private file, which is mounted at that name in the sandbox
 * alone. When its last writer has closed it, the classifier is asked: trusted content "lands": it
 * is copied to the host. Any other is held for review. So the step reads back what it wrote, and
 * the host keeps what it had.
 *
 * All of this runs in one thread, outside the sandbox's mount namespace, in a process that may
 * fork. What these rules write on the host, they record for undo themselves.
 */
#pragma once

#include "broker/writes/write.h"

enum {
    GUARDS_PASS = -1,
};

struct guarded_writes *guarded_writes_new(const struct listener *listener);

/*
 * For a sandbox with no mounts: if a private file covers the host's entry in `found`, this puts it
 * there instead. `self` may be NULL. Returns -1 and errno.
 */
int guarded_writes_show(const struct guarded_writes *self, const char *host_path,
                        struct found *found);

/* Before any trapped write, wherever it leads: lands the private files that have been closed. */
void guarded_writes_catch_up(struct guarded_writes *self);

/*
 * Before each write whose folder is the host's, also where the name itself is a mount. Returns
 * GUARDS_PASS if the broker is to make the call. Else the guards have made or refused it, and this
 * is its errno value or 0. An open that succeeds here sets `*opened`.
 */
int guarded_writes_before(struct guarded_writes *self, const struct write *write, int *opened);
/* After one that was passed, whether it succeeded or not. */
void guarded_writes_after(struct guarded_writes *self, const struct write *write);

/* Holds all that is closed and untrusted, and lists each path held so far, as the user knows it. */
void guarded_writes_command_ended(struct guarded_writes *self, string_list *held);
/* When the step has no process left, or nothing serves them any more. */
void guarded_writes_end(struct guarded_writes *self);
