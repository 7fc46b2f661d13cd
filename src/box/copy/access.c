#include "box/copy/access.h"

#include <errno.h>
#include <linux/limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#define ACL "system.posix_acl_access"

static char value[XATTR_SIZE_MAX];

/* fgetxattr() does not take O_PATH, and an ACL can be read where the file cannot. */
static const char *path_to(int fd)
{
    static char path[32];

    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    return path;
}

static bool is_lacking(void)
{
    return errno == ENODATA || errno == EOPNOTSUPP;
}

static bool may_have_acl(int fd)
{
    return getxattr(path_to(fd), ACL, NULL, 0) >= 0 || !is_lacking();
}

bool access_differs(int old, int temp)
{
    struct stat one, other;

    return fstat(old, &one) < 0 || fstat(temp, &other) < 0 || one.st_gid != getegid() ||
           other.st_gid != getegid() || may_have_acl(old) || may_have_acl(temp);
}

int access_copy(int old, int temp)
{
    struct stat status;

    if (fstat(old, &status) < 0 ||
        (fchown(temp, (uid_t)-1, status.st_gid) < 0 && errno != EPERM && errno != EINVAL))
        return -1;
    ssize_t size = getxattr(path_to(old), ACL, value, sizeof value);
    if (size >= 0) {
        int result = fsetxattr(temp, ACL, value, size, 0);
        if (result < 0 && errno == EINVAL)
            errno = EOVERFLOW;
        return result;
    }
    /* The draft may have one from its folder. */
    return is_lacking() && (!may_have_acl(temp) || fremovexattr(temp, ACL) == 0) ? 0 : -1;
}

void access_copy_attributes(int old, int temp)
{
    static char names[XATTR_LIST_MAX];
    ssize_t length = listxattr(path_to(old), names, sizeof names);

    for (const char *name = names; length > 0 && name < names + length; name += strlen(name) + 1) {
        ssize_t size = strncmp(name, "user.", strlen("user.")) == 0
                           ? getxattr(path_to(old), name, value, sizeof value)
                           : -1;
        if (size >= 0)
            fsetxattr(temp, name, value, size, 0);
    }
}
