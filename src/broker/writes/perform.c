#include "broker/writes/perform.h"

#include "backend/namespace/identity.h"
#include "util/fd.h"

#include <errno.h>
#include <linux/nsfs.h>
#include <linux/openat2.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

/* A name as the kernel is to get it. */
struct name {
    char text[NAME_MAX + 2];
};

static struct name name_of(const struct found *found)
{
    struct name name;

    stpcpy(stpcpy(name.text, found->name), found->has_final_slash ? "/" : "");
    return name;
}

static struct name link_to(int file)
{
    struct name name;

    snprintf(name.text, sizeof name.text, "/proc/self/fd/%d", file);
    return name;
}

static int problem_of(long result)
{
    return result < 0 ? errno : 0;
}

static int open_found(const struct performance *job, int flags)
{
    const struct found *target = job->target;
    const struct write_request *request = job->request;
    struct open_how how = {.flags = (unsigned)flags | O_CLOEXEC | O_NOCTTY, .mode = request->mode};

    if (target->file >= 0)
        return open(link_to(target->file).text, (int)how.flags & ~O_NOFOLLOW, request->mode);
    how.resolve = RESOLVE_NO_SYMLINKS | (request->resolve & RESOLVE_NO_XDEV);
    return (int)syscall(SYS_openat2, target->folder, target->name, &how, sizeof how);
}

/*
 * A name that was missing is made with O_EXCL, and any other is opened with O_NONBLOCK, so that a
 * FIFO which has just taken the name cannot stop the broker.
 */
static int open_file(const struct performance *job, int *opened)
{
    const int flags = job->request->flags;
    const mode_t was = job->target->status.stx_mode;
    const int added = !was && flags & O_CREAT ? O_EXCL : O_NONBLOCK;
    OWNED_FD file = open_found(job, flags | added);

    if (file >= 0 && added & ~flags & O_NONBLOCK && fcntl(file, F_SETFL, flags) < 0)
        return errno;
    if (file >= 0) {
        *opened = fd_take(&file);
        return 0;
    }
    if ((errno == EEXIST && !(flags & O_EXCL)) || (errno == ELOOP && !S_ISLNK(was)))
        return PERFORM_NAME_CHANGED;
    if (!(flags & O_NONBLOCK) && (errno == EWOULDBLOCK || (errno == ENXIO && S_ISFIFO(was))))
        return PERFORM_WOULD_WAIT;
    return errno;
}

/* truncate() would wait for a lease's holder. An open need not, and keeps new leases away. */
static int truncate_file(const struct performance *job)
{
    const struct name link = link_to(job->target->file);
    const bool is_file = S_ISREG(job->target->status.stx_mode);
    OWNED_FD writer = is_file ? open(link.text, O_WRONLY | O_NONBLOCK | O_CLOEXEC) : -1;

    if (is_file && writer < 0)
        return errno == EWOULDBLOCK ? PERFORM_WOULD_WAIT : errno;
    return problem_of(truncate(link.text, job->request->length));
}

static int make_call(const struct performance *job, int *opened)
{
    const struct write_request *request = job->request;
    const struct found *source = job->source;
    const int folder = job->target->folder;
    const struct name name = name_of(job->target);

    switch (request->kind) {
    case WRITE_OPEN:
        return open_file(job, opened);
    case WRITE_TRUNCATE:
        return truncate_file(job);
    case WRITE_MKDIR:
        return problem_of(mkdirat(folder, name.text, request->mode));
    case WRITE_MKNOD:
        return problem_of(syscall(SYS_mknodat, folder, name.text, request->mode, request->device));
    case WRITE_SYMLINK:
        return problem_of(symlinkat(request->source.text, folder, name.text));
    case WRITE_LINK:
        return problem_of(
            linkat(AT_FDCWD, link_to(source->file).text, folder, name.text, AT_SYMLINK_FOLLOW));
    case WRITE_RENAME:
        return problem_of(renameat2(source->folder, name_of(source).text, folder, name.text,
                                    (unsigned)request->flags));
    case WRITE_UNLINK:
        return problem_of(unlinkat(folder, name.text, 0));
    case WRITE_RMDIR:
        return problem_of(unlinkat(folder, name.text, AT_REMOVEDIR));
    default:
        return ENOSYS;
    }
}

static int make_call_as_step(const struct performance *job, int *opened)
{
    if (identity_act_as_step(job->lookup->spec) < 0)
        return errno;
    mode_t own = umask(job->umask);
    int problem = make_call(job, opened);
    umask(own);
    identity_act_as_self();
    return problem;
}

static bool is_mount_point(const struct found *found)
{
    return found->status.stx_mode && found->status.stx_attributes & STATX_ATTR_MOUNT_ROOT;
}

/*
 * The kernel keeps a mount point in place only against processes of the same mount namespace, and
 * for any other takes the mount away. A folder may also be pinned by a mount that lies elsewhere.
 */
static bool may_move_mount_point(const struct performance *job)
{
    const struct write_request *request = job->request;

    if (request->kind == WRITE_UNLINK || request->kind == WRITE_RMDIR)
        return is_mount_point(job->target);
    if (request->kind != WRITE_RENAME)
        return false;
    return is_mount_point(job->source) || is_mount_point(job->target) ||
           S_ISDIR(job->source->status.stx_mode) || S_ISDIR(job->target->status.stx_mode);
}

static int make_call_inside(const struct performance *job)
{
    OWNED_FD users = ioctl(job->mount_namespace, NS_GET_USERNS);
    pid_t child = users < 0 ? -1 : fork();
    int status;

    if (child == 0) {
        if (setns(users, CLONE_NEWUSER) < 0 || setns(job->mount_namespace, CLONE_NEWNS) < 0)
            _exit(errno);
        _exit(make_call_as_step(job, NULL));
    }
    if (child < 0 || TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) < 0)
        return errno;
    return WIFEXITED(status) ? WEXITSTATUS(status) : EIO;
}

/* The kernel would judge by the broker's limit. */
static int check_size_limit(const struct performance *job)
{
    const struct statx *file = &job->target->status;
    const uint64_t length = (uint64_t)job->request->length;
    struct rlimit limit;

    if (!S_ISREG(file->stx_mode) || length <= file->stx_size)
        return 0;
    if (prlimit(job->lookup->thread, RLIMIT_FSIZE, NULL, &limit) < 0)
        return errno;
    if (length <= limit.rlim_cur)
        return 0;
    syscall(SYS_tkill, job->lookup->thread, SIGXFSZ);
    return EFBIG;
}

int perform_write(const struct performance *job, int *opened)
{
    int problem = job->request->kind == WRITE_TRUNCATE ? check_size_limit(job) : 0;

    if (problem)
        return problem;
    return may_move_mount_point(job) ? make_call_inside(job) : make_call_as_step(job, opened);
}
