#include "supervisor/descriptors.h"

#include "backend/namespace/mount_api.h"
#include "net/sockets.h"
#include "supervisor/limits/output.h"
#include "util/channel.h"
#include "util/fd.h"
#include "util/resolve.h"

#include <errno.h>
#include <limits.h>
#include <linux/kcmp.h>
#include <linux/magic.h>
#include <linux/major.h>
#include <netinet/in.h>
#include <sched.h>
#include <string.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <sys/wait.h>
#include <unistd.h>

/* Any other kind may obey the address in a sendmsg(), which no filter sees. */
static bool sends_only_to_peer(int socket)
{
    const int type = socket_option(socket, SO_TYPE), family = socket_option(socket, SO_DOMAIN);
    const int protocol = socket_option(socket, SO_PROTOCOL);

    if (family == AF_INET || family == AF_INET6)
        return type == SOCK_STREAM && protocol != IPPROTO_SCTP;
    return (family == AF_UNIX || family == AF_VSOCK) &&
           (type == SOCK_STREAM || type == SOCK_SEQPACKET);
}

int descriptors_add(struct exec_spec *exec, const struct spec *spec, int fd, struct error *error)
{
    struct stat status = {0};

    int kept = fcntl(fd, F_GETFD), flags = fcntl(fd, F_GETFL);
    if ((kept < 0 || flags < 0 || fstat(fd, &status) < 0) && errno != EBADF)
        return fail_errno(error, "cannot examine descriptor %d", fd);
    if (kept < 0 || flags < 0 || kept & FD_CLOEXEC)
        return fd <= STDERR_FILENO ? 0
                                   : fail(error, "--keep-fd %d: that descriptor is not open", fd);
    /* ".." from a folder leads to all of the host. */
    if (S_ISDIR(status.st_mode) || flags & O_PATH)
        return fail(error,
                    "descriptor %d is a folder or a bare path, which would lead out of the "
                    "sandbox (grant the path with --read)",
                    fd);
    if (spec->private_root && S_ISSOCK(status.st_mode) && !sends_only_to_peer(fd))
        return fail(error,
                    "descriptor %d is a socket that can send to any address, which would lead out "
                    "of the sandbox with isolation = landlock (pass a pipe or a stream socket)",
                    fd);
    /* Or the step, as another user than its caller, could not open /dev/stdout. */
    if (S_ISFIFO(status.st_mode) && spec->uid != geteuid() &&
        strstr(resolve_loosely(fd_path(fd).text), "/fd/pipe:") &&
        fchown(fd, spec->uid, spec->gid) < 0)
        return fail_errno(error, "cannot hand descriptor %d to user %u", fd, spec->uid);
    list_push(&exec->descriptors, (struct exec_descriptor){.number = fd, .source = fd});
    return 0;
}

static bool exposes_file(int fd, const struct stat *status)
{
    struct statfs system;

    /* An eventfd and its like have no type. */
    if (!(status->st_mode & S_IFMT) || S_ISSOCK(status->st_mode) || status->st_nlink == 0)
        return false;
    if (fstatfs(fd, &system) < 0)
        return true;
    return system.f_type != PIPEFS_MAGIC && system.f_type != ANON_INODE_FS_MAGIC &&
           !(system.f_flags & ST_RDONLY);
}

/* Whether the step gets a pipe for this stream. Where there is no listener, that is its guard. */
static bool divert_to_pipe(const struct policy *policy, bool in_box, int fd)
{
    if ((fd != STDOUT_FILENO && fd != STDERR_FILENO) || !output_needs_pipe(fd))
        return false;
    if (in_box || policy->limits[LIMIT_OUTPUT].value)
        return true;
    if (!policy->nested && !policy->separate_users && traps_are_available())
        return false;
    output_require_pipes();
    return true;
}

descriptor_list descriptors_exposed(const struct exec_spec *exec, const struct spec *spec,
                                    const struct policy *policy, bool in_box)
{
    descriptor_list exposed = {0};

    list_each (descriptor, &exec->descriptors) {
        const int fd = descriptor->source;
        struct stat status;
        if (fstat(fd, &status) == 0 && (status.st_uid != spec->uid || !exposes_file(fd, &status)))
            continue;
        if (descriptor->via == VIA_TERMINAL || descriptor_is_granted(spec, fd))
            continue;
        if (!divert_to_pipe(policy, in_box, fd))
            list_push(&exposed, fd);
    }
    return exposed;
}

/* /dev/null and its like keep no state. Opening another device or a FIFO again has effects. */
static bool needs_reopening(int fd, int flags, const struct stat *status, uid_t step)
{
    bool is_own = status->st_uid == step;

    if (S_ISCHR(status->st_mode))
        return is_own && major(status->st_rdev) == MEM_MAJOR && exposes_file(fd, status);
    if (!S_ISREG(status->st_mode) || (flags & O_ACCMODE) != O_RDONLY)
        return false;
    return (is_own || status->st_mode & (S_IWGRP | S_IWOTH)) && exposes_file(fd, status);
}

/* The mount is in no namespace, and lasts as long as the file is open. */
static int open_read_only(int place, int flags)
{
    OWNED_FD tree = tree_copy(place, "", MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSUID);

    return tree < 0 ? -1 : open(fd_path(tree).text, flags | O_NOCTTY | O_CLOEXEC);
}

/* A mount can be copied only in its own namespace, so the file is found again by its name. */
static int open_in_new_namespace(int fd, int flags)
{
    const char *path = link_read(AT_FDCWD, fd_path(fd).text);

    if (!path || unshare(CLONE_NEWUSER | CLONE_NEWNS) < 0)
        return -1;
    OWNED_FD place = open(path, O_PATH | O_CLOEXEC);
    if (place < 0)
        return -1;
    errno = ENOENT;
    return fds_have_same_file(place, fd) ? open_read_only(place, flags) : -1;
}

static int open_through_child(int fd, int flags)
{
    struct channel_fds fds = {0};
    int problem = EINTR;
    OWNED_FD channel = -1;
    const pid_t child = channel_fork(&channel);

    if (child < 0)
        return -1;
    if (child == 0) {
        int copy = open_in_new_namespace(fd, flags);
        problem = copy < 0 ? errno : 0;
        channel_send(channel, &problem, sizeof problem, &(struct channel_fds){{copy}, copy >= 0});
        _exit(0);
    }
    if (channel_receive(channel, &problem, sizeof problem, &fds) < 0)
        problem = errno;
    waitpid(child, NULL, 0);
    errno = problem ?: EMFILE;
    return fds.count ? fds.items[0] : -1;
}

static int reopen(int fd, int flags, reopened_file_list *files)
{
    /* As after 2>&1. The two must go on sharing an offset. */
    list_each (file, files)
        if (syscall(SYS_kcmp, getpid(), getpid(), KCMP_FILE, fd, file->original) == 0)
            return dup2(file->copy, fd);

    flags &= O_ACCMODE | O_APPEND | O_NONBLOCK | O_DIRECT;
    /* Only the real root may mount here. */
    OWNED_FD copy = open_read_only(fd, flags);
    if (copy < 0)
        copy = open_through_child(fd, flags);
    if (copy < 0)
        return -1;
    off_t start = lseek(fd, 0, SEEK_CUR);
    if (start > 0 && lseek(copy, start, SEEK_SET) < 0)
        return -1;
    OWNED_FD original = fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    if (original < 0 || dup2(copy, fd) < 0)
        return -1;
    list_push(files, (struct reopened_file){fd_take(&original), fd_take(&copy), start});
    return 0;
}

int descriptors_reopen(const struct exec_spec *exec, const struct spec *spec,
                       reopened_file_list *files, struct error *error)
{
    const uid_t step = spec->uid;

    /* With no mounts, the broker makes every open and every change of mode. */
    if (spec->private_root)
        return 0;
    list_each (descriptor, &exec->descriptors) {
        const int fd = descriptor->source;
        struct stat status;
        int flags = fcntl(fd, F_GETFL);
        if (flags < 0 || fstat(fd, &status) < 0)
            return fail_errno(error, "cannot examine descriptor %d", fd);
        if (!needs_reopening(fd, flags, &status, step))
            continue;
        /* A copy loses the file's name, which `node /dev/stdin` looks up. */
        if (descriptor_is_granted(spec, fd) || reopen(fd, flags, files) >= 0)
            continue;
        /* What another user opened for the caller is as far out of the step's reach. */
        if (status.st_uid != step && (errno == EACCES || errno == ENOENT))
            continue;
        /* A device that is left is protected as one that cannot be opened again. */
        if (S_ISREG(status.st_mode))
            return fail_errno(error,
                              "cannot make the file on descriptor %d read-only for the step (pass "
                              "it through a pipe, as in `cat FILE | sbx ...`)",
                              fd);
    }
    return 0;
}

void descriptors_let_go(const struct exec_spec *exec)
{
    OWNED_FD null = open("/dev/null", O_RDWR | O_CLOEXEC);

    list_each (descriptor, &exec->descriptors) {
        const int fd = descriptor->source;
        if (fd != STDERR_FILENO && dup3(null, fd, O_CLOEXEC) < 0 && fd != null)
            close(fd);
    }
}

void descriptors_return_offsets(const reopened_file_list *files)
{
    list_each (file, files) {
        off_t offset = lseek(file->copy, 0, SEEK_CUR);
        if (offset >= 0 && offset != file->start)
            lseek(file->original, offset, SEEK_SET);
    }
}
