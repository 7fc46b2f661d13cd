#include "backend/namespace/mount_api.h"

#include "util/fd.h"

#include <errno.h>
#include <linux/nsfs.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

int tree_restrict(int tree, uint64_t attributes)
{
    /* Private, or a mount that the host makes later would arrive without these attributes. */
    struct mount_attr change = {.attr_set = attributes, .propagation = MS_PRIVATE};

    return (int)syscall(SYS_mount_setattr, tree, "", AT_EMPTY_PATH | AT_RECURSIVE, &change,
                        sizeof change);
}

int tree_copy(int dir, const char *name, uint64_t attributes)
{
    OWNED_FD tree = (int)syscall(SYS_open_tree, dir, name,
                                 OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_RECURSIVE |
                                     AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW);

    if (tree < 0 || (attributes && tree_restrict(tree, attributes) < 0))
        return -1;
    return fd_take(&tree);
}

int tree_map_ids(int tree, int users)
{
    struct mount_attr change = {.attr_set = MOUNT_ATTR_IDMAP, .userns_fd = users};

    return (int)syscall(SYS_mount_setattr, tree, "", AT_EMPTY_PATH | AT_RECURSIVE, &change,
                        sizeof change);
}

int tree_attach(int tree, int dir, const char *name)
{
    return (int)syscall(SYS_move_mount, tree, "", dir, name,
                        MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH);
}

int tree_detach(const char *path)
{
    return (int)syscall(SYS_umount2, path, 2 /* MNT_DETACH, whose header clashes with ours */);
}

int tree_make_root(int tree)
{
    return fchdir(tree) < 0 || syscall(SYS_pivot_root, ".", ".") < 0 ? -1 : tree_detach(".");
}

static int configure(int context, const char *const *options, unsigned command)
{
    for (; options && options[0]; options += 2)
        if (syscall(SYS_fsconfig, context, options[1] ? FSCONFIG_SET_STRING : FSCONFIG_SET_FLAG,
                    options[0], options[1], 0) < 0)
            return -1;
    return (int)syscall(SYS_fsconfig, context, command, NULL, NULL, 0);
}

int tree_create(const char *type, const char *const *options, uint64_t attributes)
{
    OWNED_FD context = (int)syscall(SYS_fsopen, type, FSOPEN_CLOEXEC);

    /* Readers of the mount table take the source's name for the type. */
    if (context < 0 || syscall(SYS_fsconfig, context, FSCONFIG_SET_STRING, "source", type, 0) < 0 ||
        configure(context, options, FSCONFIG_CMD_CREATE) < 0)
        return -1;
    return (int)syscall(SYS_fsmount, context, FSMOUNT_CLOEXEC, attributes);
}

int tree_reconfigure(int tree, const char *const *options)
{
    OWNED_FD context = (int)syscall(SYS_fspick, tree, "", FSPICK_CLOEXEC | FSPICK_EMPTY_PATH);

    return context < 0 ? -1 : configure(context, options, FSCONFIG_CMD_RECONFIGURE);
}

int tree_work_inside(int namespace, int (*work)(const void *context, int root), const void *context,
                     int root)
{
    pid_t pid = fork();
    int ended = 0;

    if (pid == 0) {
        umask(0);
        if (prctl(PR_SET_DUMPABLE, 0, 0, 0, 0) < 0)
            _exit(errno);
        if (setns(ioctl(namespace, NS_GET_USERNS), CLONE_NEWUSER) < 0 ||
            setns(namespace, CLONE_NEWNS) < 0)
            _exit(errno);
        _exit(work(context, root) < 0 ? errno : 0);
    }
    if (pid < 0 || TEMP_FAILURE_RETRY(waitpid(pid, &ended, 0)) != pid)
        return -1;
    errno = WIFEXITED(ended) ? WEXITSTATUS(ended) : EINTR;
    return ended ? -1 : 0;
}
