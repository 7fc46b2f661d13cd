/*
 * Looks at the host's files, for a spec. To most callers a look that fails means that nothing is
 * there to guard or to hide. So one that fails through a fault of the machine is remembered, and no
 * spec is accepted after it.
 */
#pragma once

#include "util/dir.h"
#include "util/error.h"

#include <sys/stat.h>

/* Returns `result`, that of a call on `path`, and keeps errno. */
int strict_result(int result, const char *path);

/* As the calls of the same names, and dir_open(). */
int strict_stat(const char *path, struct stat *status);
int strict_lstat(const char *path, struct stat *status);
int strict_access(const char *path, int mode);
struct dir *strict_opendir(const char *path);

/* Fails if a look has since the last call. */
int strict_check(struct error *error);
