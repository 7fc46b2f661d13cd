/*
 * Counts a step's output. With an `output` limit, and in a box, streams that are no terminal go
 * through pipes to a relay, `sbx-output`. It is a process of its own so that a reader who stalls
 * holds up the step and not the supervisor, which has limits to enforce.
 */
#pragma once

#include "box/output_log.h"

#include <stdint.h>
#include <sys/types.h>

struct output {
    pid_t relay;
    int ended;        /* readable once the relay has */
    int alarm;        /* readable once the limit is passed */
    int leftovers[2]; /* a channel that takes background processes' pipes from [1] to [0] */
    /* In a box. The relay adds to it the latest output of a step that leaves processes behind. */
    struct output_log log;
    int vault;           /* the descriptor that the log's `conceal` needs, or -1 */
    bool is_of_agent;    /* and all of a step that runs long, which is how an agent runs a server */
    bool has_background; /* set before output_let_go() */
    bool may_change_hands; /* output_close() may be called in a fork, which cannot reap the relay */
    int *problem;          /* then, shared memory with what that returns */
    int saved_stderr;      /* sbx's own, while the pipe stands in its place */
};

#define OUTPUT_UNDIVERTED \
    ((struct output){     \
        .alarm = -1, .ended = -1, .vault = -1, .leftovers = {-1, -1}, .saved_stderr = -1})

/* Puts pipes of `owner` in place of this process's streams, for the step to inherit. */
int output_divert(struct output *output, uint64_t limit, bool in_box, uid_t owner,
                  struct error *error);
/* Has it do so with no limit and no box too. */
void output_require_pipes(void);
/* Whether it then does so for this stream. */
bool output_needs_pipe(int fd);
/* Once init has them. */
void output_restore(struct output *output);
/*
 * In a box, once the command has ended: the relay passes on what was written so far, and sends
 * its pipes as leftovers, so that no background process holds up the caller. Each message is the
 * struct output_line that its pipe has begun, or one byte.
 */
void output_let_go(const struct output *output);
/* Waits for the relay to finish. Returns false early if `interrupt` can be read. */
bool output_drain(struct output *output, int interrupt, int patience_ms);
/* Returns 0, ETIMEDOUT if the relay had not finished, or the errno of a write that failed. */
int output_close(struct output *output);

/* How many of these bytes may still be printed: all, if there is no limit. */
size_t output_admit(size_t length);
bool output_is_over(void);
