/*
 * Looks at the host's files, for a plan. To most callers a look that fails means that nothing is
 * there to guard or to hide. So one that fails through a fault of the machine is remembered, and no
 * plan is accepted after it.
 */
#pragma once

#include "base/dir.h"
#include "base/error.h"

#include <sys/stat.h>

/* Returns `result`, that of a call on `path`, and keeps errno. */
int look_noted(int result, const char *path);

/* As the calls of the same names, and dir_open(). */
int look_stat(const char *path, struct stat *status);
int look_lstat(const char *path, struct stat *status);
int look_access(const char *path, int mode);
struct dir *look_opendir(const char *path);

/* Fails if a look has since the last call. */
int look_check(struct error *error);
