/* What each caller of sbx-sh needs carried across the sandbox's wall. */
#pragma once

#include "policy.h"
#include "setup/invocation.h"

struct crossing {
    LIST(int) fds;       /* that the command inherits */
    string_list wrapper; /* words in front of the shell's */
    /* For Claude Code: where it looks for the new current folder, and the pipe that brings it. */
    const char *cwd_file;
    int cwd_pipe;
};

/* Keeps the jobserver, and rewrites MAKEFLAGS. Before any file is opened. */
int caller_make(struct crossing *crossing, struct error *error);

/* Rewrites a command of Claude Code's shell tool. Any other string stays as it is. */
int caller_claude(const char **string, struct crossing *crossing, struct error *error);
/* Once the step has ended: the host's folder that the command went to, or NULL. */
const char *caller_claude_folder(const struct crossing *crossing);
/* Has Claude Code start its next command there. */
void caller_claude_move(const struct crossing *crossing, const char *folder);

/* Whether this is the script of a `run` step in GitHub Actions. */
bool caller_is_github(const struct invocation *invocation);
int caller_github(const char *shell, struct crossing *crossing, struct error *error);
