#include "broker/listener.h"

#include "audit/log.h"
#include "broker/checked.h"
#include "broker/permissions.h"
#include "broker/refusals.h"
#include "broker/renames.h"
#include "broker/repeats.h"
#include "broker/restarts.h"
#include "broker/touches.h"
#include "broker/watching.h"
#include "broker/writes/availability.h"
#include "broker/writes/thread.h"
#include "util/fd.h"
#include "util/say.h"

#include <errno.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

/* Linux 6.6 */
#define SET_FLAGS SECCOMP_IOW(4, __u64)
#define SYNC_WAKE_UP 1UL

enum {
    BURST_MS = 10, /* the most by which a burst of calls delays a timer */
};

/* Each gives NULL if the step does not need it. */
static struct call_observer *(*const observer_makers[])(const struct listener *) = {
    refusals_new,
    watching_new,
};

static void send_answer(const struct call *call, struct seccomp_notif_resp answer)
{
    answer.id = call->id;
    /* It fails only if the caller no longer waits. */
    TEMP_FAILURE_RETRY(ioctl(call->listener->watch.fd, SECCOMP_IOCTL_NOTIF_SEND, &answer));
}

void call_leave_to_kernel(const struct call *call)
{
    send_answer(call, (struct seccomp_notif_resp){.flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE});
}

void call_answer(const struct call *call, int problem)
{
    if (problem)
        call_finish(call, problem);
    else if (call->listener->checked && request_is_known(call->number))
        checked_take(call->listener->checked, call);
    else
        call_leave_to_kernel(call);
}

void call_finish(const struct call *call, int problem)
{
    send_answer(call, (struct seccomp_notif_resp){.error = -problem});
}

void call_succeed(const struct call *call, int value)
{
    send_answer(call, (struct seccomp_notif_resp){.val = value});
}

bool call_is_waiting(const struct call *call)
{
    return ioctl(call->listener->watch.fd, SECCOMP_IOCTL_NOTIF_ID_VALID, &call->id) == 0;
}

int call_read(const struct call *call, uint64_t address, void *bytes, size_t size)
{
    return thread_read(call->thread, address, bytes, size);
}

int call_read_path(const struct call *call, uint64_t address, char path[PATH_MAX])
{
    return thread_read_path(call->thread, address, path);
}

int call_open_folder(const struct call *call, int fd)
{
    char path[64];

    if (fd == AT_FDCWD)
        snprintf(path, sizeof path, "/proc/%d/cwd", call->thread);
    else
        snprintf(path, sizeof path, "/proc/%d/fd/%d", call->thread, fd);
    return open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
}

bool call_shares_mounts(const struct call *call)
{
    struct stat ours, theirs;
    char path[64];

    snprintf(path, sizeof path, "/proc/%d/ns/mnt", call->thread);
    return fstat(call->listener->sandbox.mount_namespace, &ours) == 0 && stat(path, &theirs) == 0 &&
           ours.st_ino == theirs.st_ino;
}

static void observe(struct listener *listener, const struct call *call, bool is_refused)
{
    if (listener->observers.count && !is_refused)
        touches_announce(listener, call);
    list_each (observer, &listener->observers) {
        if (is_refused && (*observer)->refused)
            (*observer)->refused(*observer, call);
        if ((*observer)->settle)
            (*observer)->settle(*observer);
    }
}

void call_serve(const struct call *call)
{
    list_each (service, &call->listener->services)
        for (size_t i = 0; i < (*service)->count; i++)
            if ((*service)->numbers[i] == call->number) {
                (*service)->take(*service, call);
                return;
            }
    call_answer(call, 0);
}

static void dispatch(struct listener *listener, const struct call *call)
{
    uint32_t verdict = listener->notify->holds_refusals
                           ? notify_verdict(&listener->filter, call->number, call->arguments)
                           : SECCOMP_RET_ALLOW;

    /* An errno of 0 is a pretended success, and no refusal. */
    if (verdict != SECCOMP_RET_ERRNO)
        observe(listener, call, verdict != SECCOMP_RET_ALLOW);
    if (verdict != SECCOMP_RET_ALLOW) {
        call_finish(call, (int)(verdict & SECCOMP_RET_DATA));
        return;
    }
    call_serve(call);
}

/* Once the listener is readable this never waits: a call withdrawn meanwhile gives ENOENT. */
static void serve_one(struct listener *listener)
{
    struct seccomp_notif held = {0};

    if (ioctl(listener->watch.fd, SECCOMP_IOCTL_NOTIF_RECV, &held) < 0)
        return;
    struct call call = {listener, held.id, (pid_t)held.pid, held.data.nr, {0}};
    memcpy(call.arguments, held.data.args, sizeof call.arguments);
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

static int read_filter(struct listener *listener, int file)
{
    const size_t most = BPF_MAXINSNS * sizeof(struct sock_filter);
    struct sock_filter *ops = arena_alloc(most);
    ssize_t size = pread(file, ops, most, 0);

    if (size <= 0)
        return -1;
    listener->filter = (struct sock_fprog){(unsigned short)((size_t)size / sizeof *ops), ops};
    return 0;
}

int listener_do_without(const struct listener *listener, int problem, struct error *error)
{
    const char *cause = problem == EBUSY
                            ? "something around sbx holds the one seccomp listener (another "
                              "sandbox, or WSL's mirrored networking)"
                            : arena_format("no seccomp listener (%s)", strerror(problem));

    if (listener->checked)
        return fail(error, "writes cannot be checked here, so use --checked=no: %s", cause);
    list_each (observer, &listener->observers)
        return fail(error, "%s cannot work here, so run without it: %s", (*observer)->flag, cause);
    list_each (service, &listener->services)
        if ((*service)->loss)
            say("%s: %s", (*service)->loss, cause);
    return 0;
}

int listener_start(struct listener *listener, int fd, int filter, struct sandbox_handles sandbox,
                   struct error *error)
{
    listener->watch.fd = fd;
    listener->sandbox = sandbox;
    if (listener->notify->holds_refusals && read_filter(listener, filter) < 0)
        return fail_errno(error, "cannot read the step's seccomp filter");
    if (listener->checked && checked_start(listener->checked, error) < 0)
        return -1;
    /* Until a call is taken a signal can interrupt it, so have it hand over its processor. */
    ioctl(listener->watch.fd, SET_FLAGS, SYNC_WAKE_UP);
    if (loop_watch(listener->loop, &listener->watch, EPOLLIN) < 0)
        return fail_errno(error, "cannot wait for the step's seccomp listener");
    return 0;
}

static void add_service(struct listener *listener, struct call_service *service)
{
    if (!service)
        return;
    list_push(&listener->services, service);
    for (size_t i = 0; !service->holds_its_own && i < service->count; i++)
        notify_hold(listener->notify, (struct held_call){.number = service->numbers[i]});
}

int listener_open(struct listener *listener, struct error *error)
{
    struct notify *notify = listener->notify;

    listener->watch = (struct watch){.fd = -1, .ready = call_arrived};
    if (listener->renames_only) {
        add_service(listener, renames_new(listener));
        return 0;
    }
    if (!listener->box && broker_check_policy(listener->policy, error) < 0)
        return -1;
    if (policy_watches(listener->policy) && !audit_path())
        return fail(error, "--watch writes to the audit log, and there is none (add --audit FILE)");
    for (size_t i = 0; i < COUNT(observer_makers); i++) {
        struct call_observer *observer = observer_makers[i](listener);
        if (!observer)
            continue;
        list_push(&listener->observers, observer);
        touches_hold(observer->touches, notify);
        notify->holds_refusals |= observer->refused != NULL;
        notify->is_required = true;
    }
    if (listener->observers.count)
        listener->repeats = repeats_new();
    listener->checked = checked_new(listener);
    add_service(listener, permissions_new(listener));
    add_service(listener, renames_new(listener));
    add_service(listener, restarts_new(listener));
    return 0;
}

void listener_command_ended(struct listener *listener, bool has_failed)
{
    list_each (observer, &listener->observers)
        if ((*observer)->command_ended)
            (*observer)->command_ended(*observer, has_failed);
    checked_command_ended(listener->checked);
}

void listener_stop(struct listener *listener, bool has_successor)
{
    list_each (service, &listener->services)
        (*service)->stop(*service, has_successor);
    if (listener->checked)
        checked_stop(listener->checked, has_successor);
    loop_close_watch(listener->loop, &listener->watch);
}
