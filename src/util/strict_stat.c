#include "util/strict_stat.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

static int first_problem;
static char first_path[PATH_MAX];

int strict_result(int result, const char *path)
{
    if (result < 0 && !first_problem &&
        (errno == EIO || errno == ENOMEM || errno == EMFILE || errno == ENFILE)) {
        first_problem = errno;
        snprintf(first_path, sizeof first_path, "%s", path);
        errno = first_problem;
    }
    return result;
}

int strict_stat(const char *path, struct stat *status)
{
    return strict_result(stat(path, status), path);
}

int strict_lstat(const char *path, struct stat *status)
{
    return strict_result(lstat(path, status), path);
}

bool strict_exists(const char *path)
{
    struct stat status;

    return strict_lstat(path, &status) == 0;
}

int strict_access(const char *path, int mode)
{
    return strict_result(access(path, mode), path);
}

struct dir *strict_opendir(const char *path)
{
    struct dir *dir = dir_open(path);

    strict_result(dir ? 0 : -1, path);
    return dir;
}

int strict_check(struct error *error)
{
    if (!first_problem)
        return 0;
    errno = first_problem;
    first_problem = 0;
    error_set_errno(error, "cannot tell what to protect, since a look at %s failed", first_path);
    if (error->code == EMFILE)
        error_append(error, " (raise ulimit -n)");
    return -1;
}
