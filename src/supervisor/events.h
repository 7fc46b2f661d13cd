/*
 * What the supervisor does while its command runs: the callbacks of its event loop, for a limit, a
 * signal, the terminal and the executor's reports. supervisor.c begins and ends that loop.
 */
#pragma once

#include "guard/deletions.h"
#include "supervisor/box/background.h"
#include "supervisor/limits.h"
#include "supervisor/supervisor.h"
#include "supervisor/terminal/terminal.h"

enum {
    GRACE_MS = 1000, /* from SIGTERM to SIGKILL */
};

struct supervisor {
    struct step *step;
    struct outcome *outcome;
    struct error *error;
    struct executor_client *executor;
    struct egress *egress; /* NULL in a box, whose daemon has it */
    const int *handles;
    bool has_own_kernel;
    bool failed, killed, signalled, vanished;
    bool may_have_run; /* once the command is sent, unless the sandbox then says that it did not */
    struct loop loop;
    struct watch signals;
    struct limit_watch limits;
    enum limit_kind reached;
    struct timer grace, stopping;
    uint64_t woken_ms;
    struct terminal terminal;
    struct traps traps;
    struct listener listener;
    struct deletions deletions;
    struct session_watch session;
};

void event_grace_ended(struct timer *timer);
void event_session_ended(struct session_watch *session);
void event_limit_reached(struct limit_watch *limits, enum limit_kind kind);
void event_stop_wanted(void *context, const char *key, const char *text);
void event_denial_heard(void *context, const struct denial *denial);
void event_command_stopped(struct timer *timer);
void event_terminal_needed(struct terminal *terminal, int signal);
void event_signal_arrived(struct watch *watch, uint32_t events);
void event_executor_reported(struct executor_client *client, const struct client_report *report,
                             struct channel_fds *fds);
