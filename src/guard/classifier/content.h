/*
 * Reads git's files that a step wrote. Each parser runs in a child that can only read the one file
 * and write its answer, so a flaw in it gives the step nothing but a wrong answer.
 */
#pragma once

#include "git/config.h"
#include "util/pack.h"

/* The entries of a configuration, or NULL if git or sbx would refuse it. It has no `text`. */
const struct git_config *content_config(int fd);
const struct git_config *content_config_of_text(const char *text);
/* Whether a rebase's list has a command to run, or cannot be read. */
bool content_lists_commands(int fd);
/*
 * Whether a file has a slash, or cannot be read. Git runs a merge strategy as git-merge-NAME, and
 * with a slash that is a path in the work tree.
 */
bool content_names_path(int fd);
/*
 * The path that a one-line file in `folder` names after `prefix`; or NULL, also if a link could
 * give it another meaning.
 */
const char *content_pointer(int fd, const char *folder, const char *prefix);
/* A path from a real folder, cleaned; or NULL if a ".." follows a name, which may be a link. */
const char *content_plain_path(const char *folder, const char *text);

/* The two ends of content_config(), with no I/O. Exported for the fuzzer. */
bool content_pack_config(const void *text_buffer, struct buffer *out);
const struct git_config *content_unpack_config(struct unpack *in);
