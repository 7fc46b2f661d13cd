#include "run/calls/changes.h"

#include "base/fd.h"
#include "base/path.h"
#include "jail/identity.h"
#include "jail/seccomp.h"

#include <errno.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

enum naming {
    BY_DESCRIPTOR,
    BY_PATH,
    BY_LINK, /* a path whose last link is not followed */
    BY_FOLDER_AND_PATH,
};

static const struct form {
    int number;
    enum change_kind kind;
    enum naming naming;
    unsigned flags_argument; /* 0: it has none */
} forms[] = {
#ifdef SYS_chmod
    {SYS_chmod, CHANGE_MODE, BY_PATH, 0},
    {SYS_chown, CHANGE_OWNER, BY_PATH, 0},
    {SYS_lchown, CHANGE_OWNER, BY_LINK, 0},
#endif
    {SYS_fchmod, CHANGE_MODE, BY_DESCRIPTOR, 0},
    {SYS_fchmodat, CHANGE_MODE, BY_FOLDER_AND_PATH, 0},
    {SYS_fchmodat2, CHANGE_MODE, BY_FOLDER_AND_PATH, 3},
    {SYS_fchown, CHANGE_OWNER, BY_DESCRIPTOR, 0},
    {SYS_fchownat, CHANGE_OWNER, BY_FOLDER_AND_PATH, 4},
    {SYS_setxattr, CHANGE_SET_ATTRIBUTE, BY_PATH, 0},
    {SYS_lsetxattr, CHANGE_SET_ATTRIBUTE, BY_LINK, 0},
    {SYS_fsetxattr, CHANGE_SET_ATTRIBUTE, BY_DESCRIPTOR, 0},
    {SYS_removexattr, CHANGE_REMOVE_ATTRIBUTE, BY_PATH, 0},
    {SYS_lremovexattr, CHANGE_REMOVE_ATTRIBUTE, BY_LINK, 0},
    {SYS_fremovexattr, CHANGE_REMOVE_ATTRIBUTE, BY_DESCRIPTOR, 0},
};

static unsigned first_value(const struct form *form)
{
    return form->naming == BY_FOLDER_AND_PATH ? 2 : 1;
}

static const struct form *form_of(const struct call *call)
{
    const struct form *form = forms;

    while (form->number != call->number)
        form++;
    return form;
}

void changes_hold(struct call_service *service, struct notify *notify, enum change_kind kind,
                  struct held_call condition)
{
    LIST(int) numbers = {0};

    for (size_t i = 0; i < service->count; i++)
        list_push(&numbers, service->numbers[i]);
    for (const struct form *form = forms; form < forms + COUNT(forms); form++) {
        if (form->kind != kind)
            continue;
        struct held_call held = condition;
        held.number = form->number;
        held.argument += first_value(form);
        notify_hold(notify, held);
        list_push(&numbers, form->number);
    }
    service->numbers = numbers.items;
    service->count = numbers.count;
}

struct change change_of(const struct call *call)
{
    const struct form *form = form_of(call);

    return (struct change){.call = call,
                           .kind = form->kind,
                           .values = call->arguments + first_value(form),
                           .by_descriptor = form->naming == BY_DESCRIPTOR,
                           .file = -1};
}

/* A process that is not dumpable has its list of descriptors closed to its own user. */
static int take_descriptor(pid_t thread, int fd)
{
    BUFFER(status, 1 << 16);

    if (file_read(AT_FDCWD, arena_format("/proc/%d/status", thread), &status) < 0)
        return -1;
    const char *line = strstr(buffer_string(&status), "\nTgid:");
    long leader = line ? strtol(line + strlen("\nTgid:"), NULL, 10) : thread;
    OWNED_FD process = (int)syscall(SYS_pidfd_open, leader, 0);
    return process < 0 ? -1 : (int)syscall(SYS_pidfd_getfd, process, fd, 0);
}

static int open_descriptor(const struct call *call, int fd)
{
    if (fd == AT_FDCWD)
        return call_open_folder(call, fd);
    int file = open(arena_format("/proc/%d/fd/%d", call->thread, fd), O_PATH | O_CLOEXEC);
    if (file < 0 && errno == EACCES)
        return take_descriptor(call->thread, fd);
    if (file < 0 && errno == ENOENT)
        errno = EBADF;
    return file;
}

/* libc names a descriptor through /proc/self, which here would be the supervisor. */
static const char *skip_descriptor(const char *path, int *fd)
{
    static const char *const folders[] = {"/proc/self/fd", "/proc/thread-self/fd", "/dev/fd"};

    for (size_t i = 0; i < COUNT(folders); i++) {
        const char *name = path_under(path, folders[i]);
        char *end = NULL;
        long number = name ? strtol(name, &end, 10) : -1;
        if (number >= 0 && number <= INT_MAX && end != name && (!*end || *end == '/')) {
            *fd = (int)number;
            return end + strspn(end, "/");
        }
    }
    return path;
}

static int open_from(int root, int start, const char *path, int flags)
{
    struct open_how how = {.flags = (unsigned)flags | O_CLOEXEC,
                           .resolve = RESOLVE_BENEATH | RESOLVE_NO_MAGICLINKS};
    char folder[PATH_MAX] = "";

    if (path[0] == '/')
        return open_in_root(root, path, flags);
    int file = (int)syscall(SYS_openat2, start, path, &how, sizeof how);
    if (file >= 0 || (errno != EXDEV && errno != EAGAIN))
        return file;
    /* It leaves the folder, and must not leave the step's root. */
    if (readlink(arena_format("/proc/self/fd/%d", start), folder, sizeof folder - 1) < 0)
        return -1;
    return open_in_root(root, arena_format("%s/%s", folder, path), flags);
}

static int open_named(const struct call *call, const struct form *form)
{
    const bool has_folder = form->naming == BY_FOLDER_AND_PATH;
    int flags = form->flags_argument ? (int)call->arguments[form->flags_argument] : 0;
    int fd = has_folder ? (int)call->arguments[0] : AT_FDCWD;
    char given[PATH_MAX];

    if (flags & ~(AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH)) {
        errno = EINVAL;
        return -1;
    }
    if (call_read_path(call, call->arguments[has_folder], given) < 0)
        return -1;
    if (!given[0] && !(flags & AT_EMPTY_PATH)) {
        errno = ENOENT;
        return -1;
    }
    const char *path = skip_descriptor(given, &fd);
    if (!path[0])
        return open_descriptor(call, fd);
    OWNED_FD start = open_descriptor(call, path[0] == '/' ? AT_FDCWD : fd);
    if (start < 0)
        return -1;
    OWNED_FD root = open(arena_format("/proc/%d/root", call->thread), O_PATH | O_CLOEXEC);
    if (root < 0 || identity_act_as_step(call->calls->plan) < 0)
        return -1;
    bool follows = form->naming != BY_LINK && !(flags & AT_SYMLINK_NOFOLLOW);
    int file = open_from(root, start, path, O_PATH | (follows ? 0 : O_NOFOLLOW));
    identity_act_as_self();
    return file;
}

int change_open(struct change *change)
{
    const struct call *call = change->call;

    change->file = change->by_descriptor ? open_descriptor(call, (int)call->arguments[0])
                                         : open_named(call, form_of(call));
    if (change->file < 0 || !call_is_waiting(call))
        return -1;
    snprintf(change->path, sizeof change->path, "/proc/self/fd/%d", change->file);
    return statx(change->file, "", AT_EMPTY_PATH, STATX_BASIC_STATS | STATX_MNT_ID,
                 &change->status);
}

void change_close(struct change *change)
{
    fd_close(&change->file);
}
