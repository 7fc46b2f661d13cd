/* The listeners that the supervisor holds until a first client makes it worth starting the proxy.
 */
#pragma once

#include "net/mailbox.h"
#include "net/messages.h"
#include "policy.h"

struct handover {
    struct loop *loop;
    const struct policy *policy;
    struct mailbox *proxy; /* NULL until it runs */
    void (*client_waits)(struct handover *handover);
    LIST(struct held_listener *) held;
};

/* Takes over `fd`; a copy of an earlier one replaces it. `target` may be NULL. -1 and errno. */
int handover_add(struct handover *handover, int fd, enum listener_role role,
                 const struct target *target);
/* The same for one from inside_open(), whose address tells its role. */
int handover_add_inside(struct handover *handover, int fd);
/* Sends the proxy those that are held, and from now on each new one. */
void handover_start(struct handover *handover, struct mailbox *proxy);
/* Whether a client of the step's has connected to one that is still held. */
bool handover_has_client(const struct handover *handover);
void handover_close(struct handover *handover);
