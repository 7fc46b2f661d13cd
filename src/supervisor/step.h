/*
 * The life of a step: one command in a sandbox, from its policy to sbx's exit code. step.c is the
 * place to start reading.
 */
#pragma once

#include "plan/workspace.h"
#include "policy.h"

struct step_request {
    const struct policy *policy;
    const struct workspace *workspace;
    char *const *argv;
    char *const *typed;      /* the one string that a model wrote, if `argv` wraps it; or NULL */
    const char *box;         /* or NULL */
    const char *session;     /* of the wired agent that runs it (box/session.h), or NULL */
    const char *result_path; /* or NULL */
    LIST(int) kept_fds;
    int tether; /* a close-on-exec pipe whose end also ends background processes; or 0 */
    bool is_file_operation; /* `argv` is one of executor/files.h */
    bool is_unattended;     /* no person is at the terminal, so --ask must not ask there */
};

/* Returns sbx's exit code, having said what there was to say, or dies by the command's signal. */
int step_run(const struct step_request *request);

/*
 * For a step that cannot start: says why, writes --result and returns 125. The policy and the
 * workspace may be NULL.
 */
int step_refuse(const struct step_request *request, const struct error *error);
