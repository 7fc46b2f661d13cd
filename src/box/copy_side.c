#include "box/copy_side.h"

#include "util/fd.h"
#include "util/written.h"

#include <errno.h>
#include <grp.h>
#include <linux/capability.h>
#include <sys/fsuid.h>
#include <sys/syscall.h>
#include <unistd.h>

static bool is_in_box(const struct copy_order *order, enum copy_side side)
{
    return order->inward == (side == COPY_TO);
}

static int use_capabilities(bool all)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3];

    if (syscall(SYS_capget, &header, sets) < 0)
        return -1;
    for (size_t i = 0; i < COUNT(sets); i++)
        sets[i].effective = all ? sets[i].permitted : 0;
    return (int)syscall(SYS_capset, &header, sets);
}

void copy_side_leave(const struct copy_order *order)
{
    if (geteuid() != 0 && geteuid() == order->uid)
        return;
    use_capabilities(true);
    setfsuid(geteuid());
    setfsgid(getegid());
}

int copy_side_enter(const struct copy_order *order, enum copy_side side, struct error *error)
{
    copy_side_leave(order);
    if (!is_in_box(order, side) || (geteuid() != 0 && geteuid() == order->uid))
        return 0;
    /* Where the groups cannot be dropped, a step keeps them too. */
    if (setgroups(0, NULL) < 0 && order->uid != geteuid())
        return fail_errno(error, "cannot act as the box's user %u", order->uid);
    setfsgid(order->gid);
    setfsuid(order->uid);
    if ((uid_t)setfsuid((uid_t)-1) != order->uid || (gid_t)setfsgid((gid_t)-1) != order->gid ||
        use_capabilities(false) < 0)
        return fail(error, "cannot act as the box's user %u", order->uid);
    return 0;
}

int copy_side_open(const struct copy_order *order, enum copy_side side, const char *path, int flags,
                   struct error *error)
{
    struct resolved resolved;

    if (copy_side_enter(order, side, error) < 0)
        return -1;
    if (is_in_box(order, side)) {
        int fd = open_in_root(order->root, path, flags);
        return fd < 0 ? fail_errno(error, "cannot open %s in the box", path) : fd;
    }
    int problem = resolve(path, &resolved) < 0 ? errno : 0;
    const char *link = written_link(&resolved, order->unsafe);
    if (link)
        return fail(error,
                    "%s is a link that a step could have made (if you mean %s, give that path)",
                    link, resolved.path);
    errno = problem;
    int fd = problem ? -1 : open_no_links(AT_FDCWD, resolved.path, flags, 0);
    return fd < 0 ? fail_errno(error, "cannot open %s", path) : fd;
}
