/* What the files of a box's host share: host.c is its life, and reception.c serves its callers. */
#pragma once

#include "box/protocol.h"
#include "box/store.h"
#include "supervisor/sandbox.h"
#include "util/buffer.h"
#include "util/say.h"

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

struct box_daemon {
    const struct box *box;
    struct sandbox *sandbox;
    struct loop loop;
    struct outcome outcome;
    struct watch listener, reports, signals;
    struct timer lifetime, grace;
    uint64_t began_ms, lifetime_ms;
    LIST_HEAD(, caller) callers;
    int own_folder; /* SANDBOX_OWN_FOLDER, writable */
    bool is_paused, is_stopping;
};

/* There is one in a process, and say() reaches it with no context. */
extern struct box_daemon box_daemon;

/* Signals every process in the box. */
void daemon_signal(int signal);
/* Ends the box, with a moment for its processes to wind down if `signal` is not SIGKILL. */
void daemon_stop(int signal);
/* From when the box went live. 0 is for ever. */
void daemon_set_lifetime(uint64_t ms);

/* Before each step or visit: shows it the host's edits. `is_alone` if no step is running. */
int daemon_prepare_files(bool is_first, bool is_alone, struct error *error);

/* Writes a step's $SBX_POLICY, and returns its name in SANDBOX_OWN_FOLDER. */
const char *daemon_summary_add(struct caller *caller);
/* Writes every step's again, once the network's rules or the lifetime have changed. */
void daemon_summary_renew(void);
void daemon_summary_remove(struct caller *caller);

/* Takes over `fd`. Its requests are read once the box is ready. */
struct caller *requests_add(int fd, enum caller_role role);
void requests_open(void);
/* To each step that is there to hear it. Returns whether there was one. */
bool requests_tell(const struct box_note *note);
void requests_tell_held(const char *path);
/* Tells a step what passed through the network since it joined. */
void requests_tell_traffic(struct caller *caller);
void requests_refuse_all(const char *why);
/* At the end: gives each caller a moment to take the notes that still wait. */
void requests_flush(void);
