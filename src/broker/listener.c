#include "broker/listener.h"

#include "broker/guarded/guarded_writes.h"
#include "broker/observe/observe.h"
#include "broker/paths/paths.h"
#include "broker/processes.h"
#include "broker/writes/broker.h"
#include "util/fd.h"
#include "util/say.h"

#include <errno.h>
#include <linux/openat2.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <string.h>
#include <sys/ioctl.h>

/* Linux 6.6 */
#define SET_FLAGS SECCOMP_IOW(4, __u64)
#define SYNC_WAKE_UP 1UL

enum {
    BURST_MS = 10, /* the most by which a burst of calls delays a timer */
    FIRST_RETRY_MS = 1,
    LONGEST_RETRY_MS = 16,
    MOST_POSTPONED_BYTES = 16 << 20,
};

void call_continue(const struct call *call)
{
    if (call->listener->broker && OPS_OF_WRITE_BROKER & 1U << call->operation)
        broker_serve(call->listener->broker, call);
    else
        call_leave_to_kernel(call);
}

static void give_to_service(const struct call *call)
{
    ARENA_SCOPE;

    if (call->listener->follower.catch_up &&
        call->listener->follower.catch_up(call->listener) < 0) {
        call_finish(call, errno);
        return;
    }
    list_each (service, &call->listener->services)
        if ((*service)->operations & 1U << call->operation ||
            ((*service)->claims && (*service)->claims(call->number))) {
            (*service)->take(*service, call);
            return;
        }
    call_continue(call);
}

void call_postpone(const struct call *call)
{
    struct listener *listener = call->listener;

    buffer_add(&listener->postponed, call, sizeof *call);
    if (listener->postponed.full)
        call_finish(call, ENOMEM);
    if (!listener->retry.later)
        loop_after(listener->loop, &listener->retry, listener->retry_ms);
}

static void retry_postponed(struct timer *timer)
{
    struct listener *listener = OWNER_OF(timer, struct listener, retry);
    __attribute__((cleanup(buffer_free))) struct buffer due = listener->postponed;
    const struct call *calls = (const void *)due.data;

    listener->postponed = (struct buffer){.limit = due.limit};
    if (listener->retry_ms < LONGEST_RETRY_MS)
        listener->retry_ms *= 2;
    for (size_t i = 0; i < due.length / sizeof *calls; i++)
        if (call_is_waiting(&calls[i]))
            give_to_service(&calls[i]);
    if (!listener->postponed.length)
        listener->retry_ms = FIRST_RETRY_MS;
}

static void dispatch(const struct listener *listener, const struct call *call)
{
    const uint32_t verdict = listener->traps->traps_refusals
                                 ? seccomp_verdict(&listener->filter, call->number, call->arguments)
                                 : SECCOMP_RET_ALLOW;
    const bool is_allowed = verdict == SECCOMP_RET_ALLOW;

    /* An errno of 0 is a pretended success, and no refusal. */
    if (listener->observers.count && verdict != SECCOMP_RET_ERRNO)
        observers_see_call(call, !is_allowed);
    if (is_allowed)
        give_to_service(call);
    else
        call_finish(call, (int)(verdict & SECCOMP_RET_DATA));
}

/* Once the listener is readable this never waits: a call withdrawn meanwhile gives ENOENT. */
static void serve_one(struct listener *listener)
{
    struct seccomp_notif trapped = {0};

    if (ioctl(listener->watch.fd, SECCOMP_IOCTL_NOTIF_RECV, &trapped) < 0)
        return;
    struct call call = {listener, trapped.id, (pid_t)trapped.pid, .number = trapped.data.nr};
    memcpy(call.arguments, trapped.data.args, sizeof call.arguments);
    call_decode(&call);
    dispatch(listener, &call);
}

/*
 * Calls come in bursts. A caller hands its processor to a reader that sleeps in poll(), but through
 * epoll it wakes another processor, and is then moved there by the answer. So wait for the rest of
 * a burst here, with the listener muted in the loop, until the loop has anything else to do.
 */
static void serve_burst(struct listener *listener)
{
    struct loop *loop = listener->loop;
    struct pollfd waits[] = {{listener->watch.fd, POLLIN, 0}, {loop->epoll, POLLIN, 0}};
    const uint64_t end_ms = clock_ms() + BURST_MS;

    /* Unlike taking a watch out and putting it back, changing one cannot fail. */
    loop_watch(loop, &listener->watch, EPOLLHUP);
    for (uint64_t now; !loop->done && (now = clock_ms()) < end_ms;) {
        if (poll(waits, COUNT(waits), (int)(end_ms - now)) <= 0 || waits[1].revents ||
            waits[0].revents != POLLIN)
            break;
        serve_one(listener);
    }
    loop_watch(loop, &listener->watch, EPOLLIN);
}

static void call_arrived(struct watch *watch, uint32_t events)
{
    struct listener *listener = OWNER_OF(watch, struct listener, watch);

    if (events & EPOLLIN)
        serve_one(listener);
    if (events & EPOLLHUP)
        loop_watch(listener->loop, watch, 0);
    else if (watch->events && listener->loop->batch_size == 1)
        serve_burst(listener);
}

static int do_without(const struct listener *listener, int problem, struct error *error)
{
    const char *cause = problem == EBUSY
                            ? "something around sbx holds the one seccomp listener (another "
                              "sandbox, or WSL's mirrored networking)"
                            : arena_format("no seccomp listener (%s)", strerror(problem));

    if (listener->spec->is_checked)
        return fail(error, "writes cannot be checked here, so use --checked=no: %s", cause);
    list_each (observer, &listener->observers)
        return fail(error, "%s cannot work here, so run without it: %s", (*observer)->flag, cause);
    list_each (service, &listener->services)
        if ((*service)->loss)
            say("%s: %s", (*service)->loss, cause);
    return 0;
}

struct lookup listener_lookup(const struct listener *listener, pid_t thread)
{
    return (struct lookup){listener->spec, listener->handles[HANDLE_ROOT], thread, 0,
                           listener->translator};
}

int listener_open_path(const struct listener *listener, const char *path, int flags)
{
    struct lookup lookup = listener_lookup(listener, 0);
    ARENA_SCOPE;
    FOUND(found);

    if (!listener->translator)
        return open_in_root(lookup.root, path, flags);
    lookup.resolve = RESOLVE_NO_MAGICLINKS;
    if (lookup_path(&lookup, -1, path, LAST_LINK_FOLLOWED, &found) < 0)
        return -1;
    errno = EACCES;
    if (!(flags & O_PATH) &&
        (!S_ISREG(found.status.stx_mode) || opens_check(listener, &found, flags)))
        return -1;
    return open_no_links(found.folder, found.name, flags, 0);
}

bool listener_has_process(const struct listener *listener, pid_t process)
{
    const int proc = listener->handles[HANDLE_PROC];
    const executor_list *siblings = listener->follower.executors ?: &(executor_list){0};
    struct process found;

    if (process_descends_from(proc, process, listener->first_process))
        return true;
    /* Afterwards, so that the number was not another process's by then. */
    list_each (executor, siblings)
        if (process_descends_from(proc, process, executor->pid) &&
            process_read(proc, executor->pid, &found) > 0 && found.started == executor->started)
            return true;
    return false;
}

void listener_add_inherited(struct listener *listener, int fd)
{
    struct inherited_file file = {.access = fcntl(fd, F_GETFL) & O_ACCMODE};

    if (lookup_status(fd, "", &file.status) == 0)
        list_push(&listener->inherited, file);
}

int listener_start(struct listener *listener, int fd, const int handles[HANDLES],
                   struct error *error)
{
    if (fd < 0)
        return do_without(listener, -fd, error);
    listener->watch.fd = fd;
    listener->handles = handles;
    if (listener->spec->private_root && !(listener->translator = translator_open(listener)))
        return fail_errno(error, "cannot open /");
    if (listener->spec->is_checked && !(listener->broker = broker_open(listener, error)))
        return -1;
    if (listener->broker)
        listener->guards = guarded_writes_new(listener);
    /* Until a call is taken a signal can interrupt it, so have it hand over its processor. */
    ioctl(listener->watch.fd, SET_FLAGS, SYNC_WAKE_UP);
    if (loop_watch(listener->loop, &listener->watch, EPOLLIN) < 0)
        return fail_errno(error, "cannot wait for the step's seccomp listener");
    return 0;
}

static void add_service(struct listener *listener, struct service *service)
{
    if (service)
        list_push(&listener->services, service);
}

int listener_open(struct listener *listener, struct error *error)
{
    listener->watch = (struct watch){.fd = -1, .ready = call_arrived};
    listener->postponed.limit = MOST_POSTPONED_BYTES;
    listener->retry.expired = retry_postponed;
    listener->retry_ms = FIRST_RETRY_MS;
    /* Renames and permissions are served with the caller's rights: among separate users, root's. */
    if (!listener->spec->separate_users)
        add_service(listener, renames_new(listener));
    if (listener->renames_only)
        return 0;
    if (!listener->box && broker_check_policy(listener->policy, error) < 0)
        return -1;
    if (observers_add(listener, error) < 0)
        return -1;
    if (listener->spec->is_checked)
        broker_trap(listener->traps);
    add_service(listener, opens_new(listener));
    add_service(listener, status_new(listener));
    add_service(listener, programs_new(listener));
    if (!listener->spec->separate_users)
        add_service(listener, permissions_new(listener));
    add_service(listener, sockets_new(listener));
    add_service(listener, processes_new(listener));
    add_service(listener, restarts_new(listener));
    return 0;
}

void listener_command_ended(struct listener *listener, bool has_failed)
{
    list_each (observer, &listener->observers)
        if ((*observer)->command_ended)
            (*observer)->command_ended(*observer, has_failed);
    if (listener->guards)
        guarded_writes_command_ended(listener->guards, listener->held);
}

void listener_stop(struct listener *listener, bool has_successor)
{
    list_each (service, &listener->services)
        if ((*service)->stop)
            (*service)->stop(*service, has_successor);
    if (listener->guards && !has_successor)
        guarded_writes_end(listener->guards);
    if (listener->broker)
        broker_close(listener->broker);
    if (listener->translator)
        translator_close(listener->translator);
    loop_cancel(&listener->retry);
    buffer_free(&listener->postponed);
    loop_close_watch(listener->loop, &listener->watch);
}
