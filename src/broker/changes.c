#include "broker/changes.h"

#include "broker/writes/thread.h"
#include "seccomp/seccomp.h"
#include "util/fd.h"

#include <errno.h>
#include <stdio.h>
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

bool change_is_of_mode(int number)
{
    for (const struct form *form = forms; form < forms + COUNT(forms); form++)
        if (form->number == number)
            return form->kind == CHANGE_MODE;
    return false;
}

struct change change_of(const struct call *call)
{
    const struct form *form = form_of(call);

    return (struct change){.call = call,
                           .kind = form->kind,
                           .values = call->arguments + first_value(form),
                           .by_descriptor = form->naming == BY_DESCRIPTOR,
                           .found = {.folder = -1, .file = -1}};
}

static int find_named(const struct lookup *lookup, struct change *change)
{
    const struct call *call = change->call;
    const struct form *form = form_of(call);
    const bool has_folder = form->naming == BY_FOLDER_AND_PATH;
    int flags = form->flags_argument ? (int)call->arguments[form->flags_argument] : 0;
    int from = has_folder ? (int)call->arguments[0] : AT_FDCWD;
    char path[PATH_MAX];

    if (flags & ~(AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH)) {
        errno = EINVAL;
        return -1;
    }
    if (call_read_path(call, call->arguments[has_folder], path) < 0)
        return -1;
    if (!path[0] && flags & AT_EMPTY_PATH)
        return lookup_descriptor(lookup, from, &change->found);
    bool follows = form->naming != BY_LINK && !(flags & AT_SYMLINK_NOFOLLOW);
    return lookup_path(lookup, from, path, follows ? LAST_LINK_FOLLOWED : LAST_LINK_KEPT_IF_BARE,
                       &change->found);
}

static int find_descriptor(const struct lookup *lookup, struct change *change)
{
    int fd = (int)change->call->arguments[0];

    if (fd < 0 || thread_descriptor_is_bare_path(lookup->thread, fd)) {
        errno = EBADF;
        return -1;
    }
    return lookup_descriptor(lookup, fd, &change->found);
}

int change_open(struct change *change)
{
    const struct call *call = change->call;
    /* A sandbox within the step has a root of its own. */
    OWNED_FD root = open(arena_format("/proc/%d/root", call->thread), O_PATH | O_CLOEXEC);
    const struct lookup lookup = {call->listener->spec, root, call->thread, 0};

    if (root < 0 || (change->by_descriptor ? find_descriptor : find_named)(&lookup, change) < 0)
        return -1;
    if (found_open(&lookup, &change->found) < 0 || !call_is_waiting(call))
        return -1;
    snprintf(change->path, sizeof change->path, "/proc/self/fd/%d", change->found.file);
    return 0;
}

void change_close(struct change *change)
{
    found_close(&change->found);
}
