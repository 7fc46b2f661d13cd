/* Reads a trapped write's arguments, and makes the same call in the step's place. */
#include "backend/namespace/identity.h"
#include "backend/namespace/mount_api.h"
#include "broker/writes/write.h"
#include "util/fd.h"

#include <errno.h>
#include <linux/openat2.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    /* open and openat ignore any other bit, and openat2 refuses it. */
    KNOWN_FLAGS = OPEN_WRITING_FLAGS | O_EXCL | O_NOCTTY | O_APPEND | O_NONBLOCK | O_SYNC |
                  O_ASYNC | O_DIRECT | O_TMPFILE | O_NOFOLLOW | O_NOATIME | O_CLOEXEC | O_PATH,
    LARGEST_OPEN_HOW = 4096,
};

/*
 * Lets the kernel judge an open's flags. It does so before it looks at the path, and an empty path
 * opens nothing.
 */
static int check_open_how(const void *how, size_t size)
{
    return syscall(SYS_openat2, -1, "", how, size) < 0 && errno == ENOENT ? 0 : -1;
}

static int read_open_how(const struct call *call, struct write_request *request)
{
    union {
        struct open_how how;
        char bytes[LARGEST_OPEN_HOW];
    } given;
    size_t size = call->values[1];

    if (size < sizeof given.how || size > sizeof given)
        return size < sizeof given.how ? EINVAL : E2BIG;
    if (thread_read(call->thread, call->values[0], &given, size) < 0 ||
        check_open_how(&given, size) < 0)
        return errno;
    request->flags = (int)given.how.flags;
    request->mode = (mode_t)given.how.mode;
    request->resolve = given.how.resolve;
    return 0;
}

static int check_open(const struct call *call, struct write_request *request)
{
    int problem = call->number == SYS_openat2 ? read_open_how(call, request) : 0;

    if (problem)
        return problem;
    request->flags &= KNOWN_FLAGS;
    if (request->flags & O_PATH || !(request->flags & OPEN_WRITING_FLAGS))
        return WRITE_LEFT_TO_KERNEL;
    bool may_make_file = request->flags & (O_CREAT | (O_TMPFILE & ~O_DIRECTORY));
    request->mode = may_make_file ? request->mode & ALLPERMS : 0;
    /* Every pair of flags that is refused has one of these. */
    if (request->flags & O_TMPFILE &&
        check_open_how(&(struct open_how){.flags = (unsigned)request->flags},
                       sizeof(struct open_how)) < 0)
        return errno;
    bool needs_disk = may_make_file || request->flags & O_TRUNC;
    return request->resolve & RESOLVE_CACHED && needs_disk ? EAGAIN : 0;
}

static bool has_bad_argument(const struct write_request *request)
{
    const int flags = request->flags;

    switch (request->operation) {
    case OP_TRUNCATE:
        return request->length < 0;
    case OP_UNLINK:
    case OP_RMDIR:
        return flags;
    case OP_LINK:
        return flags & ~(AT_SYMLINK_FOLLOW | AT_EMPTY_PATH);
    case OP_RENAME:
        return flags & ~(RENAME_NOREPLACE | RENAME_EXCHANGE | RENAME_WHITEOUT) ||
               (flags & RENAME_EXCHANGE && flags != RENAME_EXCHANGE);
    default:
        return false;
    }
}

static int read_path(const struct call *call, struct path_argument given, struct request_path *path)
{
    path->from = given.from;
    return thread_read_path(call->thread, given.address, path->text) < 0 ? errno : 0;
}

int request_read(const struct call *call, struct write_request *request)
{
    const enum operation operation = call->operation;
    const bool has_source =
        operation == OP_SYMLINK || operation == OP_LINK || operation == OP_RENAME;

    request->operation = operation;
    request->flags = call->flags;
    request->mode = operation == OP_TRUNCATE ? 0 : (uint16_t)call->values[0];
    request->resolve = 0;
    request->length = operation == OP_TRUNCATE ? (off_t)call->values[0] : 0;
    request->device = (unsigned)call->values[1];
    if (has_bad_argument(request))
        return EINVAL;
    if (operation == OP_MKNOD && !(request->mode & S_IFMT))
        request->mode |= S_IFREG;
    int problem = operation == OP_OPEN ? check_open(call, request) : 0;
    if (!problem && has_source)
        problem = read_path(call, call->source, &request->source);
    return problem ?: read_path(call, call->target, &request->target);
}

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

static int problem_of(long result)
{
    return result < 0 ? errno : 0;
}

static int open_found(const struct write_job *job, int flags)
{
    const struct found *target = job->target;
    const struct write_request *request = job->request;
    struct open_how how = {.flags = (unsigned)flags | O_CLOEXEC | O_NOCTTY, .mode = request->mode};

    if (target->file >= 0)
        return open(fd_path(target->file).text, (int)how.flags & ~O_NOFOLLOW, request->mode);
    how.resolve = RESOLVE_NO_SYMLINKS | (request->resolve & RESOLVE_NO_XDEV);
    return (int)syscall(SYS_openat2, target->folder, target->name, &how, sizeof how);
}

/*
 * A name that was missing is made with O_EXCL, and any other is opened with O_NONBLOCK, so that a
 * FIFO which has just taken the name cannot stop the broker.
 */
static int open_file(const struct write_job *job)
{
    const int flags = job->request->flags;
    const mode_t was = job->target->status.stx_mode;
    const int added = !was && flags & O_CREAT ? O_EXCL : O_NONBLOCK;
    OWNED_FD file = open_found(job, flags | added);

    if (file >= 0 && added & ~flags & O_NONBLOCK && fcntl(file, F_SETFL, flags) < 0)
        return errno;
    if (file >= 0) {
        *job->opened = fd_take(&file);
        return 0;
    }
    if ((errno == EEXIST && !(flags & O_EXCL)) || (errno == ELOOP && !S_ISLNK(was)))
        return WRITE_NAME_CHANGED;
    if (!(flags & O_NONBLOCK) && (errno == EWOULDBLOCK || (errno == ENXIO && S_ISFIFO(was))))
        return WRITE_WOULD_WAIT;
    return errno;
}

/* truncate() would wait for a lease's holder. An open need not, and keeps new leases away. */
static int truncate_file(const struct write_job *job)
{
    const struct fd_path link = fd_path(job->target->file);
    const bool is_file = S_ISREG(job->target->status.stx_mode);
    OWNED_FD writer = is_file ? open(link.text, O_WRONLY | O_NONBLOCK | O_CLOEXEC) : -1;

    if (is_file && writer < 0)
        return errno == EWOULDBLOCK ? WRITE_WOULD_WAIT : errno;
    return problem_of(truncate(link.text, job->request->length));
}

static int make_call(const struct write_job *job)
{
    const struct write_request *request = job->request;
    const struct found *source = job->source;
    const int folder = job->target->folder;
    const struct name name = name_of(job->target);

    switch (request->operation) {
    case OP_OPEN:
        return open_file(job);
    case OP_TRUNCATE:
        return truncate_file(job);
    case OP_MKDIR:
        return problem_of(mkdirat(folder, name.text, request->mode));
    case OP_MKNOD:
        return problem_of(syscall(SYS_mknodat, folder, name.text, request->mode, request->device));
    case OP_SYMLINK:
        return problem_of(symlinkat(job->link_text, folder, name.text));
    case OP_LINK:
        return problem_of(
            linkat(AT_FDCWD, fd_path(source->file).text, folder, name.text, AT_SYMLINK_FOLLOW));
    case OP_RENAME:
        return problem_of(renameat2(source->folder, name_of(source).text, folder, name.text,
                                    (unsigned)request->flags));
    case OP_UNLINK:
        return problem_of(unlinkat(folder, name.text, 0));
    case OP_RMDIR:
        return problem_of(unlinkat(folder, name.text, AT_REMOVEDIR));
    default:
        return ENOSYS;
    }
}

static int make_call_as_step(const struct write_job *job)
{
    if (identity_act_as_step(job->call->listener->spec) < 0)
        return errno;
    mode_t own = umask(job->umask);
    int problem = make_call(job);
    umask(own);
    identity_act_as_self();
    return problem;
}

/*
 * The kernel keeps a mount point in place only against processes of the same mount namespace, and
 * for any other takes the mount away. A folder may also be pinned by a mount that lies elsewhere.
 */
static bool may_move_mount_point(const struct write_job *job)
{
    const struct write_request *request = job->request;

    if (request->operation == OP_UNLINK || request->operation == OP_RMDIR)
        return is_mount_point(&job->target->status);
    if (request->operation != OP_RENAME)
        return false;
    return is_mount_point(&job->source->status) || is_mount_point(&job->target->status) ||
           S_ISDIR(job->source->status.stx_mode) || S_ISDIR(job->target->status.stx_mode);
}

static int make_call_inside(const void *job, int root)
{
    (void)root;
    errno = make_call_as_step(job);
    return errno ? -1 : 0;
}

/* The kernel would judge by the broker's limit. */
static int check_size_limit(const struct write_job *job)
{
    const struct statx *file = &job->target->status;
    const uint64_t length = (uint64_t)job->request->length;
    struct rlimit limit;

    if (!S_ISREG(file->stx_mode) || length <= file->stx_size)
        return 0;
    READING_STEP;
    if (prlimit(job->call->thread, RLIMIT_FSIZE, NULL, &limit) < 0)
        return errno;
    if (length <= limit.rlim_cur)
        return 0;
    syscall(SYS_tkill, job->call->thread, SIGXFSZ);
    return EFBIG;
}

int request_perform(void *context)
{
    const struct write_job *job = context;
    const int namespace = job->call->listener->handles[HANDLE_MOUNT_NAMESPACE];
    int problem = job->request->operation == OP_TRUNCATE ? check_size_limit(job) : 0;

    if (problem || job->call->listener->translator || !may_move_mount_point(job))
        return problem ?: make_call_as_step(job);
    return problem_of(tree_work_inside(namespace, make_call_inside, job, -1));
}
