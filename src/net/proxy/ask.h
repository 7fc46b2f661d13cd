/* The proxy's side of its channel: any way in asks the supervisor through here. */
#pragma once

#include "net/ipc.h"
#include "net/proxy/messages.h"

/* Embedded in its owner, which must live until it is answered. */
struct asker {
    /* Takes over `server`, which is -1 unless connected, or if no descriptor was free. */
    void (*answered)(struct asker *asker, const struct answer *answer, int server);
};

/* `step_gone` runs when the step has ended. The loop ends with the channel. Returns -1 and errno.
 */
int ask_open(struct loop *loop, int channel, void (*step_gone)(void));

/* These return -1 if too many questions are open, and never answer before they return. */

/* A dial waits for its turn under `rate`, and comes back with any upstream's tunnel open. */
int ask_supervisor(struct asker *asker, enum question_type type, const struct target *target);
/* `named` is NULL if the client's bytes could not be read. */
int ask_about_name(struct asker *asker, enum question_type type, const struct target *target,
                   const struct target *named);
int ask_why_refused(struct asker *asker, enum question_type type, const struct target *target,
                    int status);
