/*
 * File lookups that cannot fail unnoticed. While a spec is built, most callers take a failed lookup
 * to mean that nothing is there to guard or hide. That would weaken the sandbox if the cause were
 * an I/O error, or a lack of memory or descriptors. So such a failure is remembered, and
 * strict_check() then refuses the spec.
 */
#pragma once

#include "util/dir.h"

#include <sys/stat.h>

/* Notes the result of any other call on `path`, and returns it. Keeps errno. */
int strict_result(int result, const char *path);

/* As the calls of the same names, and dir_open(). */
int strict_stat(const char *path, struct stat *status);
int strict_lstat(const char *path, struct stat *status);
int strict_access(const char *path, int mode);
struct dir *strict_opendir(const char *path);
/* By lstat(). */
bool strict_exists(const char *path);

/* Fails if such a failure has been remembered since the last call. */
int strict_check(struct error *error);
