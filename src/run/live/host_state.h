/* What the files of a box's host share: host.c is its life, and reception.c serves its callers. */
#pragma once

#include "base/buffer.h"
#include "base/say.h"
#include "box/protocol.h"
#include "box/store.h"
#include "run/sandbox.h"

#include <sys/queue.h>

struct caller {
    LIST_ENTRY(caller) link;
    struct watch watch;
    struct buffer backlog;
    struct traffic_share share;       /* of a step */
    struct limit limits[LIMIT_KINDS]; /* of a step; only the values */
    bool asks;
    char summary[40]; /* the name of its $SBX_POLICY, or "" */
    enum caller_role {
        CALLER_PASSING, /* the only kind that does not keep the box live */
        CALLER_FIRST,   /* made it live, and has yet to ask */
        CALLER_HOLDING,
        CALLER_VISITING,
        CALLER_RUNNING,
        CALLER_LINGERING, /* looks after a step's background processes */
        CALLER_LEAVING,   /* waits for the sweep */
    } role;
};

struct host {
    const struct box *box;
    struct sandbox *sandbox;
    struct loop loop;
    struct outcome outcome;
    struct watch listener, reports, signals;
    struct timer lifetime, grace;
    uint64_t began_ms, lifetime_ms;
    LIST_HEAD(, caller) callers;
    int own_folder; /* PLAN_OWN_FOLDER, writable */
    bool is_paused, is_stopping;
};

/* There is one in a process, and say() reaches it with no context. */
extern struct host host;

/* Signals every process in the box. */
void host_signal(int signal);
/* Ends the box, with a moment for its processes to wind down if `signal` is not SIGKILL. */
void host_stop(int signal);
/* From when the box went live. 0 is for ever. */
void host_set_lifetime(uint64_t ms);

/* Before each step or visit: shows it the host's edits. `is_alone` if no step is running. */
int host_prepare_files(bool is_first, bool is_alone, struct error *error);

/* Writes a step's $SBX_POLICY, and returns its name in PLAN_OWN_FOLDER. */
const char *host_summary_add(struct caller *caller);
/* Writes every step's again, once the network's rules or the lifetime have changed. */
void host_summary_renew(void);
void host_summary_remove(struct caller *caller);

/* Takes over `fd`. Its requests are read once the box is ready. */
struct caller *reception_add(int fd, enum caller_role role);
void reception_open(void);
/* To each step that is there to hear it. Returns whether there was one. */
bool reception_tell(const struct box_note *note);
void reception_tell_held(const char *path);
/* Tells a step what passed through the network since it joined. */
void reception_tell_traffic(struct caller *caller);
void reception_refuse_all(const char *why);
/* At the end: gives each caller a moment to take the notes that still wait. */
void reception_flush(void);
