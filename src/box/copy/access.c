#include "box/copy/access.h"

#include "util/fd.h"

#include <errno.h>
#include <fnmatch.h>
#include <linux/limits.h>
#include <string.h>
#include <sys/xattr.h>
#include <unistd.h>

#define ACL "system.posix_acl_access"

static char value[XATTR_SIZE_MAX];

static bool is_absent(void)
{
    return errno == ENODATA || errno == EOPNOTSUPP;
}

/* By path, since fgetxattr() refuses O_PATH, and an ACL can be read where the file cannot. */
static bool may_have_acl(int fd)
{
    return getxattr(fd_path(fd).text, ACL, NULL, 0) >= 0 || !is_absent();
}

bool access_differs(int old, int new)
{
    struct stat one, other;

    return fstat(old, &one) < 0 || fstat(new, &other) < 0 || one.st_gid != getegid() ||
           other.st_gid != getegid() || may_have_acl(old) || may_have_acl(new);
}

int access_copy(int old, int new)
{
    struct stat status;

    if (fstat(old, &status) < 0 ||
        (fchown(new, (uid_t)-1, status.st_gid) < 0 && errno != EPERM && errno != EINVAL))
        return -1;
    ssize_t size = getxattr(fd_path(old).text, ACL, value, sizeof value);
    if (size >= 0) {
        int result = fsetxattr(new, ACL, value, size, 0);
        if (result < 0 && errno == EINVAL)
            errno = EOVERFLOW;
        return result;
    }
    /* The new file may have inherited one from its folder. */
    return is_absent() && (!may_have_acl(new) || fremovexattr(new, ACL) == 0) ? 0 : -1;
}

int attributes_copy(int from, int to, const char *pattern)
{
    static char names[XATTR_LIST_MAX];
    const struct fd_path path = fd_path(from);
    const bool by_path = fcntl(from, F_GETFL) & O_PATH;
    ssize_t length =
        by_path ? listxattr(path.text, names, sizeof names) : flistxattr(from, names, sizeof names);
    int problem = 0;

    for (const char *name = names; length > 0 && name < names + length; name += strlen(name) + 1) {
        if (fnmatch(pattern, name, FNM_EXTMATCH) != 0)
            continue;
        ssize_t size = by_path ? getxattr(path.text, name, value, sizeof value)
                               : fgetxattr(from, name, value, sizeof value);
        if (size >= 0 && fsetxattr(to, name, value, size, 0) < 0)
            problem = errno;
    }
    errno = problem;
    return problem ? -1 : 0;
}

void access_copy_attributes(int old, int new)
{
    attributes_copy(old, new, "user.*");
}
