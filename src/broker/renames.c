#include "broker/renames.h"

#include "broker/lifter.h"
#include "util/channel.h"
#include "util/fd.h"

#include <errno.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    MOST_WAITING = 4096,
    IDLE_MS = 2000, /* after which the lifter is let go */
};

static const int numbers[] = {
#ifdef SYS_rename
    SYS_rename,
#endif
#ifdef SYS_renameat
    SYS_renameat,
#endif
    SYS_renameat2,
};

/* One rename is lifted at a time, so that two never meet in one folder. */
struct renames {
    struct call_service service;
    const struct listener *listener;
    struct lifter lifter;
    struct watch answers;
    struct timer idle;
    bool busy;
    struct call current;
    LIST(struct call) waiting;
};

/* The arguments of renameat2, whichever call it was. */
struct arguments {
    int folders[2];
    uint64_t paths[2];
    unsigned flags;
};

static struct arguments arguments_of(const struct call *call)
{
    const uint64_t *given = call->arguments;

#ifdef SYS_rename
    if (call->number == SYS_rename)
        return (struct arguments){{AT_FDCWD, AT_FDCWD}, {given[0], given[1]}, 0};
#endif
    return (struct arguments){{(int)given[0], (int)given[2]},
                              {given[1], given[3]},
                              call->number == SYS_renameat2 ? (unsigned)given[4] : 0};
}

/* Reads one of the two paths, and opens the folder from which it starts. */
static int read_side(const struct call *call, int side, char path[PATH_MAX])
{
    struct arguments arguments = arguments_of(call);

    if (call_read_path(call, arguments.paths[side], path) < 0)
        return -1;
    /* A file server has another root than the sandbox. */
    if (path[0] == '/' && call->listener->renames_only)
        return -1;
    return path[0] == '/' ? fcntl(call->listener->sandbox.root, F_DUPFD_CLOEXEC, 0)
                          : call_open_folder(call, arguments.folders[side]);
}

/* Asks only the kernel's cache, since a file system may take any time. Doubt is a yes. */
static bool may_be_folder(const struct call *call, int side)
{
    char path[PATH_MAX];
    OWNED_FD start = read_side(call, side, path);

    if (start < 0)
        return false;
    struct open_how how = {
        .flags = O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC,
        .resolve = RESOLVE_CACHED |
                   (path[0] == '/' ? RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS : RESOLVE_NO_SYMLINKS),
    };
    OWNED_FD found = (int)syscall(SYS_openat2, start, path, &how, sizeof how);
    return found >= 0 || (errno != ENOTDIR && errno != ENOENT);
}

static void dismiss_lifter(struct renames *self)
{
    loop_cancel(&self->idle);
    loop_watch(self->listener->loop, &self->answers, 0);
    lifter_stop(&self->lifter);
}

static int hand_over(struct renames *self, const struct call *call)
{
    struct lifter_job job = {.flags = arguments_of(call).flags};
    OWNED_FD from = read_side(call, 0, job.paths[0]);
    OWNED_FD to = read_side(call, 1, job.paths[1]);

    /* The lifter would not see the mount points of a sandbox within the step. */
    if (!self->listener->renames_only && !call_shares_mounts(call))
        return -1;
    if (from < 0 || to < 0 || !call_is_waiting(call))
        return -1;
    if (!self->lifter.pid && lifter_start(&self->lifter, self->listener->spec,
                                          self->listener->sandbox.mount_namespace) < 0)
        return -1;
    self->answers.fd = self->lifter.channel;
    if (loop_watch(self->listener->loop, &self->answers, EPOLLIN) < 0)
        return -1;
    return channel_send(self->lifter.channel, &job, sizeof job,
                        &(struct channel_fds){{from, to}, 2});
}

static void advance(struct renames *self)
{
    while (!self->busy && self->waiting.count) {
        struct call *listener = self->waiting.items;
        self->current = listener[0];
        memmove(listener, listener + 1, --self->waiting.count * sizeof *listener);
        self->busy = hand_over(self, &self->current) == 0;
        if (!self->busy)
            call_answer(&self->current, 0);
    }
    if (self->busy)
        loop_cancel(&self->idle);
    else
        loop_after(self->listener->loop, &self->idle, IDLE_MS);
}

static void lifter_answered(struct watch *watch, uint32_t events)
{
    struct renames *self = OWNER_OF(watch, struct renames, answers);
    int problem = 0;

    (void)events;
    if (channel_receive(watch->fd, &problem, sizeof problem, NULL) <= 0) {
        dismiss_lifter(self);
        /* After EXDEV, mv would go on to copy a folder that may be in two parts. */
        problem = EIO;
    }
    if (self->busy)
        call_answer(&self->current, problem);
    self->busy = false;
    advance(self);
}

static void take(struct call_service *service, const struct call *call)
{
    struct renames *self = OWNER_OF(service, struct renames, service);

    if (!may_be_folder(call, 0) &&
        !(arguments_of(call).flags & RENAME_EXCHANGE && may_be_folder(call, 1))) {
        call_answer(call, 0);
        return;
    }
    /* Before Linux 5.19 each signal withdraws a call, and it comes again. */
    list_each (earlier, &self->waiting)
        if (earlier->thread == call->thread) {
            *earlier = *call;
            return;
        }
    if (self->waiting.count == MOST_WAITING)
        call_answer(call, 0);
    else
        list_push(&self->waiting, *call);
    advance(self);
}

static void gone_idle(struct timer *timer)
{
    dismiss_lifter(OWNER_OF(timer, struct renames, idle));
}

static void stop(struct call_service *service, bool has_successor)
{
    struct renames *self = OWNER_OF(service, struct renames, service);

    if (has_successor)
        lifter_let_go(&self->lifter);
    dismiss_lifter(self);
}

struct call_service *renames_new(const struct listener *listener)
{
    if (!listener->spec->has_overlay)
        return NULL;
    struct renames *self = arena_alloc(sizeof *self);
    self->service = (struct call_service){
        .numbers = numbers,
        .count = COUNT(numbers),
        .loss =
            "renaming a folder that was there before the step will fail with EXDEV in staged and "
            "scratch folders, though mv works",
        .take = take,
        .stop = stop};
    self->listener = listener;
    self->answers.ready = lifter_answered;
    self->idle.expired = gone_idle;
    return &self->service;
}
