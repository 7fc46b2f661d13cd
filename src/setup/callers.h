/*
 * What sbx-sh does so that each caller keeps working though its commands run in a sandbox: make
 * gets its jobserver and its variables, Claude Code its current folder, and GitHub Actions its
 * output files.
 */
#pragma once

#include "policy.h"
#include "setup/invocation.h"

#include <sys/types.h>

/* What a caller adds to the step. */
struct passthrough {
    LIST(int) fds;       /* that the command inherits */
    string_list wrapper; /* words in front of the shell's */
    /* For Claude Code: where it looks for the new current folder, and the pipe that brings it. */
    const char *cwd_file;
    int cwd_pipe;
    const char *snapshot; /* its file of aliases and functions, or NULL */
    char *typed[2];       /* for `struct step_request`, if the first is set */
};

/* Keeps the jobserver, and rewrites MAKEFLAGS. Before any file is opened. */
int caller_make(struct passthrough *passthrough, struct error *error);

/* Rewrites a command of Claude Code's shell tool. Any other string stays as it is. */
int caller_claude(const char **string, struct passthrough *passthrough, struct error *error);
/* Has that string load Claude Code's own part of the snapshot first, if it can be read. */
void caller_claude_snapshot(const char **string, struct passthrough *passthrough);
/* Once the step has ended: the host's folder that the command went to, or NULL. */
const char *caller_claude_folder(const struct passthrough *passthrough);
/* Has Claude Code start its next command there. */
void caller_claude_move(const struct passthrough *passthrough, const char *folder);

/* Whether this is the script of a `run` step in GitHub Actions. */
bool caller_is_github(const struct invocation *invocation);
int caller_github(const char *shell, struct passthrough *passthrough, struct error *error);

/*
 * MAKEFLAGS repeats the variables of make's command line. This leaves out the secret ones, and
 * those that `policy`, which may be NULL, does not pass.
 */
const char *caller_clean_make_flags(const char *flags, const struct policy *policy);
/* Passes a build tool's variables, but for secret ones and the host's own. A `drop` still wins. */
void caller_pass_variables(char *const *environment, struct policy *policy);

/*
 * Keeps the workspace of a calling process where its first command found it, so that a `cd` cannot
 * move it. Sets `*pinned` as -C would, or leaves it NULL where there is no workspace to grant.
 * `project` is the folder that the caller says it works on, or NULL. With `must_remember`, a
 * workspace that cannot be recorded is an error.
 */
int caller_workspace(pid_t caller, const char *project, bool must_remember, const char **pinned,
                     struct error *error);
