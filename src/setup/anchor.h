/* Keeps a caller's workspace where its first command found it, wherever later ones start. */
#pragma once

#include "util/error.h"

#include <stdbool.h>
#include <sys/types.h>

/*
 * Sets `*pinned` as -C would, or leaves it NULL where there is no workspace to grant. `project` is
 * the folder that the caller says it works on, or NULL. A caller that `roams` is refused if its
 * workspace cannot be remembered.
 */
int anchor_find(pid_t caller, const char *project, bool roams, const char **pinned,
                struct error *error);
