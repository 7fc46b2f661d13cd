/*
 * A child of the MCP server that runs one step or verb, with its output captured. It is a fork with
 * no exec, so it has the policy that the server loaded, and a model's words are never parsed as
 * options.
 */
#pragma once

#include "serve/mcp/capture.h"
#include "util/loop.h"
#include "util/queue.h"

#include <sys/types.h>

enum job_stream {
    JOB_STDOUT, /* or the terminal */
    JOB_STDERR,
    JOB_MESSAGES, /* sbx's own lines, apart, so that a step cannot forge one */
    JOB_RESULT,   /* as --result writes it */
    JOB_STREAMS,
};

struct job {
    struct job_source {
        struct watch watch;
        struct capture capture;
        struct job *job;
    } streams[JOB_STREAMS];
    struct watch input, process;
    struct buffer unsent;
    struct timer grace;
    pid_t pid;  /* 0 once it has ended */
    int status; /* then, from waitpid() */
    int tether; /* a pipe: closing it kills what the step left in the background */
    bool on_terminal, is_input_ending;
    /* The owner sets these. It hears of output and of the end, and may free the job then. */
    void (*changed)(struct job *job);
    void *owner;
    LIST_ENTRY(job) link;
};

/* What the child has beside its standard streams. */
struct job_ends {
    int result, tether;
};

struct job_options {
    /* Runs in the child. Returns its exit code, or -1 with an error. */
    int (*work)(const void *context, const struct job_ends *ends, struct error *error);
    const void *context;
    unsigned short columns, rows; /* of a terminal; 0 for pipes */
    bool joins_output;            /* standard error goes to JOB_STDOUT */
};

/* The server's event loop. */
struct loop *jobs_loop(void);
/* Stops them all, and ends the loop when the last has ended. */
void jobs_shut_down(void);

struct job *job_start(const struct job_options *options, struct error *error);
/* Queues input. With `is_last`, the step then reads the end of it. */
int job_send(struct job *job, const char *bytes, size_t length, bool is_last, struct error *error);
/* Asks the command to end, and soon kills all of the step, background processes included. */
void job_stop(struct job *job);
/* Of one that has ended. What it left in the background goes on until the server ends. */
void job_free(struct job *job);

bool job_succeeded(const struct job *job);
