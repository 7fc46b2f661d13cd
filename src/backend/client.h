/*
 * The client: the one way to talk to an executor, for a step of its own, for a step in a box, and
 * for whoever holds a sandbox. It checks every frame, since the executor may be in a step's hands.
 */
#pragma once

#include "executor/exec_spec.h"
#include "executor/pty.h"
#include "executor/stream.h"

enum {
    CLIENT_PATIENCE_MS = 30000, /* for an answer that takes the executor no more than a moment */
};

/* A frame from the executor that has passed the checks, or FRAME_LOST. */
struct client_report {
    enum executor_frame type;
    struct executor_status status;
    struct error error; /* of FRAME_FAILED. Of FRAME_LOST, `code` is 0 if the executor just died. */
    struct unpack rest; /* of FRAME_DONE, unchecked. It lasts until the next frame is read. */
};

/* A descriptor that the executor shares with the caller, and its flags beforehand. */
struct lent_descriptor {
    int fd, flags;
};

struct executor_client {
    struct connection connection;
    /* The executor runs on a kernel of its own: descriptors go in, and none comes out. */
    bool relays;
    /* Gets all but FRAME_READY, FRAME_DONE and those of streams. It may take the descriptors. */
    void (*heard)(struct executor_client *self, const struct client_report *report,
                  struct channel_fds *fds);
    void *owner; /* for `heard` */

    pid_t pid;          /* of the executor, as the sandbox numbers it; 0 until it is ready */
    struct usage usage; /* as last reported */
    bool has_started, has_exited; /* by FRAME_STARTED and FRAME_EXITED */
    bool is_over;                 /* a report has come after which no other does */
    struct client_report ending;  /* of the command */
    bool is_ending_due;           /* it waits until the relayed output has been written */
    uint32_t serial;
    struct streams streams;
    int relayed_terminal[PTY_ENDS]; /* the pseudo-terminal outside that stands for the step's */
    LIST(struct lent_descriptor) lent;
};

/* Takes over `socket`, which may be -1. */
struct executor_client client_new(int socket, bool relays);
int client_watch(struct executor_client *self, struct loop *loop,
                 void (*heard)(struct executor_client *, const struct client_report *,
                               struct channel_fds *));
/* The executor then kills all that it started, unless a fork of this process keeps the socket. */
void client_close(struct executor_client *self);
/* Why a file did not take all the output that was relayed to it, as an errno value; or 0. */
int client_output_problem(const struct executor_client *self);

/* Waits for the next report. Returns -1, with its text in `error`, unless it is of this type. */
int client_await(struct executor_client *self, enum executor_frame type,
                 struct client_report *report, struct channel_fds *fds, int patience_ms);

/* `type` is FRAME_EXEC, for which the client must be in a loop, or FRAME_SERVICE. */
int client_exec(struct executor_client *self, enum executor_frame type,
                const struct exec_spec *exec, struct error *error);
/* A request that has no answer: a signal, above all. It never waits. */
void client_tell(struct executor_client *self, enum executor_frame type, int32_t number);
/* Has the executor kill all that it started, and waits a moment for that. It may not obey. */
void client_kill(struct executor_client *self);
/* A request that has one. Returns the answer's number, or -1. */
int client_ask(struct executor_client *self, enum executor_frame type, int32_t number,
               struct error *error);
/* Asks for FRAME_COUNT's list from the pid `first` on. `*page` is as `rest` in a report. */
int client_list_processes(struct executor_client *self, int32_t first, struct unpack *page,
                          struct error *error);
/* Returns a socket to a new executor in the same sandbox, or -1. `id` is above 0. */
int client_open_session(struct executor_client *self, int32_t id, struct error *error);
/* After the size of the terminal that came with FRAME_STARTED has been changed. */
void client_resize(struct executor_client *self);
