/*
 * Prepares TLS inspection, which secrets and request rules need, before the sandbox exists: fetches
 * the secrets into the vault and starts the TLS worker. A process does so at most once, and with no
 * secret, request rule or `refresh` none of these calls does anything.
 */
#pragma once

#include "plan/spec.h"

enum {
    INSPECTION_VAULT,
    INSPECTION_CHANNEL, /* to the worker */
    INSPECTION_PROCESS, /* its pidfd */
    INSPECTION_FDS,
};

/* Each is -1 if this process does not have it. A fork that is to run the network keeps them all. */
extern int inspection_fds[INSPECTION_FDS];

/*
 * Before the spec is built and init is forked: fetches the secrets, takes their values out of the
 * environment and the log, starts the worker, and adds the placeholders and its CA to `inputs`.
 */
int inspection_begin(const struct policy *policy, const char *workspace, struct plan_inputs *inputs,
                     struct error *error);
/* Once a box's daemon has the worker. */
void inspection_leave_worker(void);
/* For a step that joins a live box. Takes over that box's vault, which is -1 if it has none. */
int inspection_join(int fd, const struct policy *policy, const char *box, struct error *error);

/*
 * Overwrites the secrets' values in the environment and in `set` rules, and lists the placeholders.
 * A step that has joined a box must call it; a second call is harmless.
 */
int inspection_conceal(const struct policy *policy, placeholder_list *placeholders,
                       struct error *error);
/* Overwrites each secret's value with stars. It needs the vault's descriptor. */
void inspection_redact(char *text, size_t length);
/* Arguments arrive as they are, so one that holds a value gets a warning. */
void inspection_check_command(char *const *argv);
