#include "broker/writes/request.h"

#include "broker/writes/thread.h"
#include "util/arena.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    NONE = -1,
    WRITING_FLAGS = O_WRONLY | O_RDWR | O_CREAT | O_TRUNC,
    /* open and openat ignore any other bit, and openat2 refuses it. */
    KNOWN_FLAGS = WRITING_FLAGS | O_EXCL | O_NOCTTY | O_APPEND | O_NONBLOCK | O_SYNC | O_ASYNC |
                  O_DIRECT | O_TMPFILE | O_NOFOLLOW | O_NOATIME | O_CLOEXEC | O_PATH,
    LARGEST_OPEN_HOW = 4096,
};

/* All members but the first three are positions of arguments. */
static const struct form {
    int number;
    enum write_kind kind;
    int fixed_flags;
    int folder, path, source_folder, source, flags, mode;
} forms[] = {
    {SYS_openat, WRITE_OPEN, 0, 0, 1, NONE, NONE, 2, 3},
    {SYS_openat2, WRITE_OPEN, 0, 0, 1, NONE, NONE, NONE, NONE},
    {SYS_truncate, WRITE_TRUNCATE, 0, NONE, 0, NONE, NONE, NONE, NONE},
    {SYS_mkdirat, WRITE_MKDIR, 0, 0, 1, NONE, NONE, NONE, 2},
    {SYS_mknodat, WRITE_MKNOD, 0, 0, 1, NONE, NONE, NONE, 2},
    {SYS_symlinkat, WRITE_SYMLINK, 0, 1, 2, NONE, 0, NONE, NONE},
    {SYS_linkat, WRITE_LINK, 0, 2, 3, 0, 1, 4, NONE},
    {SYS_renameat2, WRITE_RENAME, 0, 2, 3, 0, 1, 4, NONE},
    {SYS_unlinkat, WRITE_UNLINK, 0, 0, 1, NONE, NONE, 2, NONE},
#ifdef SYS_renameat
    {SYS_renameat, WRITE_RENAME, 0, 2, 3, 0, 1, NONE, NONE},
#endif
#ifdef SYS_open
    {SYS_open, WRITE_OPEN, 0, NONE, 0, NONE, NONE, 1, 2},
    {SYS_creat, WRITE_OPEN, O_WRONLY | O_CREAT | O_TRUNC, NONE, 0, NONE, NONE, NONE, 1},
    {SYS_mkdir, WRITE_MKDIR, 0, NONE, 0, NONE, NONE, NONE, 1},
    {SYS_mknod, WRITE_MKNOD, 0, NONE, 0, NONE, NONE, NONE, 1},
    {SYS_symlink, WRITE_SYMLINK, 0, NONE, 1, NONE, 0, NONE, NONE},
    {SYS_link, WRITE_LINK, 0, NONE, 1, NONE, 0, NONE, NONE},
    {SYS_rename, WRITE_RENAME, 0, NONE, 1, NONE, 0, NONE, NONE},
    {SYS_unlink, WRITE_UNLINK, 0, NONE, 0, NONE, NONE, NONE, NONE},
    {SYS_rmdir, WRITE_UNLINK, AT_REMOVEDIR, NONE, 0, NONE, NONE, NONE, NONE},
#endif
};

void request_hold(struct notify *notify)
{
    for (const struct form *form = forms; form < forms + COUNT(forms); form++) {
        struct held_call held = {.number = form->number};
        if (form->kind == WRITE_OPEN && form->flags != NONE)
            held = (struct held_call){form->number, form->flags, WRITING_FLAGS, true, false};
        notify_hold(notify, held);
    }
}

static const struct form *form_of(int number)
{
    for (const struct form *form = forms; form < forms + COUNT(forms); form++)
        if (form->number == number)
            return form;
    return NULL;
}

bool request_is_known(int number)
{
    return form_of(number);
}

/*
 * Lets the kernel judge an open's flags. It does so before it looks at the path, and an empty path
 * opens nothing.
 */
static int check_open_how(const void *how, size_t size)
{
    return syscall(SYS_openat2, -1, "", how, size) < 0 && errno == ENOENT ? 0 : -1;
}

static int read_open_how(const struct trapped_call *call, struct write_request *request)
{
    union {
        struct open_how how;
        char bytes[LARGEST_OPEN_HOW];
    } given;
    size_t size = call->arguments[3];

    if (size < sizeof given.how || size > sizeof given) {
        errno = size < sizeof given.how ? EINVAL : E2BIG;
        return -1;
    }
    if (thread_read(call->thread, call->arguments[2], &given, size) < 0 ||
        check_open_how(&given, size) < 0)
        return -1;
    request->flags = (int)given.how.flags;
    request->mode = (mode_t)given.how.mode;
    request->resolve = given.how.resolve;
    return 0;
}

static int settle_open(const struct trapped_call *call, struct write_request *request)
{
    if (call->number == SYS_openat2 && read_open_how(call, request) < 0)
        return -1;
    request->flags &= KNOWN_FLAGS;
    if (request->flags & O_PATH || !(request->flags & WRITING_FLAGS))
        return 0;
    bool may_make_file = request->flags & (O_CREAT | (O_TMPFILE & ~O_DIRECTORY));
    request->mode = may_make_file ? request->mode & ALLPERMS : 0;
    /* Every pair of flags that is refused has one of these. */
    if (request->flags & O_TMPFILE &&
        check_open_how(&(struct open_how){.flags = (unsigned)request->flags},
                       sizeof(struct open_how)) < 0)
        return -1;
    errno = EAGAIN;
    return request->resolve & RESOLVE_CACHED && (may_make_file || request->flags & O_TRUNC) ? -1
                                                                                            : 1;
}

static bool has_bad_argument(const struct write_request *request)
{
    const int flags = request->flags;

    switch (request->kind) {
    case WRITE_TRUNCATE:
        return request->length < 0;
    case WRITE_UNLINK:
        return flags & ~AT_REMOVEDIR;
    case WRITE_LINK:
        return flags & ~(AT_SYMLINK_FOLLOW | AT_EMPTY_PATH);
    case WRITE_RENAME:
        return flags & ~(RENAME_NOREPLACE | RENAME_EXCHANGE | RENAME_WHITEOUT) ||
               (flags & RENAME_EXCHANGE && flags != RENAME_EXCHANGE);
    default:
        return false;
    }
}

static int read_path(const struct trapped_call *call, int folder, int path,
                     struct request_path *into)
{
    into->from = folder == NONE ? AT_FDCWD : (int)call->arguments[folder];
    into->text[0] = '\0';
    return path == NONE ? 0 : thread_read_path(call->thread, call->arguments[path], into->text);
}

int request_read(const struct trapped_call *call, struct write_request *request)
{
    const struct form *form = form_of(call->number);
    const uint64_t *given = call->arguments;

    request->kind = form->kind;
    request->flags = form->flags == NONE ? form->fixed_flags : (int)given[form->flags];
    request->mode = form->mode == NONE ? 0 : (uint16_t)given[form->mode];
    request->resolve = 0;
    request->length = form->kind == WRITE_TRUNCATE ? (off_t)given[1] : 0;
    request->device = form->kind == WRITE_MKNOD ? (unsigned)given[form->mode + 1] : 0;
    if (has_bad_argument(request)) {
        errno = EINVAL;
        return -1;
    }
    if (form->kind == WRITE_UNLINK) {
        request->kind = request->flags ? WRITE_RMDIR : WRITE_UNLINK;
        request->flags = 0;
    }
    if (form->kind == WRITE_MKNOD && !(request->mode & S_IFMT))
        request->mode |= S_IFREG;
    int writes = form->kind == WRITE_OPEN ? settle_open(call, request) : 1;
    if (writes <= 0)
        return writes;
    if (read_path(call, form->source_folder, form->source, &request->source) < 0)
        return -1;
    return read_path(call, form->folder, form->path, &request->target) < 0 ? -1 : 1;
}
