/*
 * The supervisor's side of --ask. The code that dials out (net/dial/approval.h) sends a question
 * for each unlisted host. This puts it on the terminal and on the approval socket, times it out,
 * and logs, saves and returns the answer.
 */
#pragma once

#include "policy.h"
#include "supervisor/terminal/terminal.h"

struct asking_options {
    struct loop *loop;
    const struct policy *policy;
    struct terminal *terminal; /* NULL if no person is at it */
    const char *step, *workspace;
    char *const *argv;
    /* Gives the network its end of the channel, to keep. Returns -1 and errno. */
    int (*add_approver)(void *context, int channel);
    void *context;
};

/* Before the command starts, and only if the policy asks. Returns NULL on failure. */
struct asking *asking_start(const struct asking_options *options, struct error *error);
/* What is still open is refused. `self` may be NULL. */
void asking_stop(struct asking *self);
