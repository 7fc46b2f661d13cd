/* The watch over a running step's limits, wherever word of one comes from. */
#pragma once

#include "net/dial/egress.h"
#include "supervisor/enforcement.h"
#include "supervisor/limits/output.h"
#include "supervisor/limits/poller.h"
#include "supervisor/outcome.h"

struct limit_watch {
    struct loop *loop;
    const struct policy *policy;
    const struct enforcement *enforcement;
    /* With LIMIT_KINDS if a limit can no longer be watched, and errno says why. */
    void (*reached)(struct limit_watch *watch, enum limit_kind kind);
    struct step_view step; /* `proc` is -1 until the sandbox is ready */
    struct timer deadline;
    struct poller poller;
    struct output output;
    struct watch output_alarm;
    struct egress *egress;
};

/* Once the sandbox is ready. `egress` is NULL where the network's budgets are a box's. */
int limits_watch(struct limit_watch *watch, const int handles[HANDLES], struct egress *egress,
                 struct error *error);
/* Once the command has ended: of all limits, only the polled ones go on. */
void limits_keep_for_background(struct limit_watch *watch,
                                void (*reached)(struct limit_watch *, enum limit_kind));
/* Once the step is gone: leaves nothing in the loop. */
void limits_stop_watching(struct limit_watch *watch);

/*
 * Last of all: completes the outcome's figures. Returns a limit that was passed unheard, as when
 * the step ended at once or the kernel killed it; or LIMIT_KINDS.
 */
enum limit_kind limits_settle(struct limit_watch *watch, struct outcome *outcome);

const char *limit_key(enum limit_kind kind);
/* "time limit 10m reached (raise with --time)" */
const char *limit_reached_text(const struct policy *policy, enum limit_kind kind);
/* Says "WHAT: TEXT", and logs it. `key` is what --result has under `stopped`. */
void limit_announce(const char *what, const char *key, const char *text);
