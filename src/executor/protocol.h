/*
 * What a client (backend/client.h) and an executor (executor/executor.h) say to each other, as
 * frames of util/connection.h. The executor trusts its client. The client trusts nothing, since a
 * step that breaks its back end's kernel speaks for the executor.
 */
#pragma once

#include "util/connection.h"

enum {
    EXECUTOR_PROTOCOL = 1,
    EXECUTOR_MOST_REPORT = 32 << 10, /* bytes in a payload from the executor */
};

enum executor_frame {
    /* From the client, with descriptors. */
    FRAME_EXEC,        /* an exec spec: start the one command of this executor */
    FRAME_SERVICE,     /* an exec spec: start a server that belongs to no step */
    FRAME_DESCRIPTORS, /* those of the next exec spec that its own frame has no room for */

    /* From the client: a struct executor_request. Those marked * are answered by FRAME_DONE. */
    FRAME_SIGNAL_COMMAND, /* to the command's first process */
    FRAME_SIGNAL_GROUP,   /* to the foreground process group, as a terminal would */
    FRAME_SIGNAL_ALL,     /* with SIGKILL, the executor ends too */
    FRAME_WIND_DOWN,      /* signal all, and let the others outlive the command */
    FRAME_RESIZE,         /* the relayed terminal: rows << 16 | columns */
    FRAME_OPEN_SESSION,   /* fork an executor, with this id, for the socket that comes along */
    FRAME_KILL_SESSION,   /* * kill the one with this id, and all that it started */
    FRAME_FREEZE,         /* * stop every process, and keep them stopped */
    FRAME_THAW,           /* continue those that it stopped */
    FRAME_COUNT, /* * answers with how many processes the sessions have; see listed_process */
    FRAME_PING,  /* * does nothing */
    FRAME_RELEASE_FILES, /* * has gVisor's file server close what no process has open any more */

    /* From the executor: a struct executor_status, and for a failure its text. */
    FRAME_READY,    /* comes first. `number` is its pid. It may carry descriptors. */
    FRAME_LISTENER, /* carries the command's seccomp listener, or `number` is why there is none */
    FRAME_STARTED,  /* `number` is the command's pid. Carries the terminal, unless it is relayed. */
    FRAME_STOPPED,  /* the command has been, by job control */
    FRAME_USAGE,
    FRAME_BACKGROUND, /* the command has ended with the wait status `number`, and left processes */
    FRAME_EXITED,     /* the same, and no process is left */
    FRAME_FAILED,     /* `number` is an enum executor_failure. Nothing follows. */
    FRAME_DONE,

    /* Either way: see executor/stream.h. */
    FRAME_DATA,
    FRAME_CREDIT,
    FRAME_END,

    FRAME_LOST, /* never sent: it is how the client reports that the connection has ended */
};

struct executor_request {
    int32_t number;  /* a signal, a size or an id */
    uint32_t serial; /* comes back in FRAME_DONE */
};

enum executor_failure {
    FAILED_SETUP,   /* before the command could be executed */
    FAILED_EXECVE,  /* `code` is its errno */
    FAILED_RUNNING, /* after the command began. The executor has killed it. */
};

struct usage {
    uint64_t cpu_ms, memory_peak, disk_bytes; /* of the processes that have been reaped */
    /* Only with REPORT_PERIODICALLY, which also adds the living to `cpu_ms`. */
    uint64_t memory, threads;
};

/*
 * With a `number` above 0, FRAME_COUNT also lists the processes from that pid on, as many as fit.
 * After the status, each is one of these and then the start of its command line, by pack_bytes().
 */
struct listed_process {
    int32_t pid, parent, session, unused;
    uint64_t cpu_ms, memory;
};

struct executor_status {
    int32_t number, code;
    uint64_t serial;
    struct usage usage;
};
