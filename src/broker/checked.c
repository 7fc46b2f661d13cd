#include "broker/checked.h"

#include "broker/writes/thread.h"
#include "executor/landlock.h"
#include "util/fd.h"

#include <errno.h>
#include <linux/seccomp.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    FIRST_PAUSE_MS = 1,
    LONGEST_PAUSE_MS = 16,
    /* The kernel's ERESTARTSYS: it runs the handler, and then restarts the call or gives EINTR. */
    INTERRUPTED = 512,
};

struct checked {
    struct listener *listener;
    struct broker *broker;
    LIST(struct call) waiting;
    struct timer retry;
    uint64_t pause_ms;
    LIST(struct call) postponed;
    struct timer resume;
};

/*
 * The kernel could add the descriptor and answer in one step. But the broker's copy would then
 * outlive the step's for a moment, and with it a lock, or the ETXTBSY of a file open for writing.
 */
static void hand_over(const struct call *call, struct broker_answer *answer)
{
    struct seccomp_notif_addfd addition = {.id = call->id,
                                           .srcfd = (unsigned)answer->fd,
                                           .newfd_flags = answer->closes_on_exec ? O_CLOEXEC : 0};
    int number = (int)TEMP_FAILURE_RETRY(
        ioctl(call->listener->watch.fd, SECCOMP_IOCTL_NOTIF_ADDFD, &addition));

    fd_close(&answer->fd);
    if (number < 0)
        call_finish(call, errno);
    else
        call_succeed(call, number);
}

void checked_postpone(struct checked *self, const struct call *call)
{
    if (!self->postponed.count)
        loop_after(self->listener->loop, &self->resume, LONGEST_PAUSE_MS);
    list_push(&self->postponed, *call);
}

/* A call that is postponed again takes a place that has been read already. */
static void resume(struct timer *timer)
{
    struct checked *self = OWNER_OF(timer, struct checked, resume);
    const size_t count = self->postponed.count;

    self->postponed.count = 0;
    for (size_t i = 0; i < count; i++) {
        const struct call call = self->postponed.items[i];
        if (call_is_waiting(&call))
            call_serve(&call);
    }
}

/* Returns whether the call is answered or postponed. */
static bool try_serving(struct checked *self, const struct call *call)
{
    const struct trapped_call trapped = {self->listener->watch.fd, call->id, call->thread,
                                         call->number, call->arguments};
    struct broker_answer answer = broker_serve(self->broker, &trapped);

    if (answer.kind == BROKER_MUST_WAIT)
        return false;
    if (answer.kind == BROKER_IS_LOCKED_OUT)
        checked_postpone(self, call);
    else if (answer.kind == BROKER_LEAVES_IT)
        call_leave_to_kernel(call);
    else if (answer.fd >= 0)
        hand_over(call, &answer);
    else
        call_finish(call, answer.problem);
    return true;
}

/* The kernel gives a signal for the whole process to its first thread, unless that blocks it. */
static bool has_signal_waiting(pid_t thread)
{
    char status[THREAD_STATUS_SIZE];

    if (thread_read_status(thread, status) < 0)
        return false;
    uint64_t pending = thread_status_field(status, "\nSigPnd:", 16);
    if (thread_status_field(status, "\nTgid:", 10) == (uint64_t)thread)
        pending |= thread_status_field(status, "\nShdPnd:", 16);
    return pending & ~thread_status_field(status, "\nSigBlk:", 16);
}

/* A call that has been taken is deaf to signals, but a wait for a FIFO's reader must not be. */
static bool is_settled(struct checked *self, const struct call *call)
{
    if (!call_is_waiting(call) || try_serving(self, call))
        return true;
    if (!has_signal_waiting(call->thread))
        return false;
    call_finish(call, INTERRUPTED);
    return true;
}

static void retry(struct timer *timer)
{
    struct checked *self = OWNER_OF(timer, struct checked, retry);
    size_t kept = 0;

    list_each (call, &self->waiting)
        if (!is_settled(self, call))
            self->waiting.items[kept++] = *call;
    self->waiting.count = kept;
    if (self->pause_ms < LONGEST_PAUSE_MS)
        self->pause_ms *= 2;
    if (kept)
        loop_after(self->listener->loop, timer, self->pause_ms);
}

void checked_take(struct checked *self, const struct call *call)
{
    if (try_serving(self, call))
        return;
    list_push(&self->waiting, *call);
    self->pause_ms = FIRST_PAUSE_MS;
    loop_after(self->listener->loop, &self->retry, self->pause_ms);
}

static void tell_observers(void *context, const char *path)
{
    const struct listener *listener = context;

    list_each (observer, &listener->observers)
        if ((*observer)->wrote)
            (*observer)->wrote(*observer, path);
}

static bool has_observer_of_writes(const struct listener *listener)
{
    list_each (observer, &listener->observers)
        if ((*observer)->wrote)
            return true;
    return false;
}

int checked_start(struct checked *self, struct error *error)
{
    struct listener *listener = self->listener;
    struct broker_setup setup = {
        .spec = listener->spec,
        .sandbox = &listener->sandbox,
        .workspace = listener->workspace->path,
        .loop = listener->loop,
        .wrote = has_observer_of_writes(listener) ? tell_observers : NULL,
        .context = listener,
    };

    program_lists_add(&setup.programs, &listener->box_programs);
    program_lists_add(&setup.programs, &listener->policy->programs);
    self->broker = broker_open(&setup);
    return self->broker ? 0 : fail_errno(error, "cannot start to check the step's writes");
}

struct broker *checked_broker(const struct checked *self)
{
    return self->broker;
}

void checked_command_ended(struct checked *self)
{
    if (self && self->broker)
        broker_step_ended(self->broker, self->listener->held);
}

void checked_stop(struct checked *self, bool has_successor)
{
    loop_cancel(&self->retry);
    loop_cancel(&self->resume);
    if (!self->broker)
        return;
    if (!has_successor)
        checked_command_ended(self);
    broker_close(self->broker, has_successor);
}

struct checked *checked_new(struct listener *listener)
{
    struct notify *notify = listener->notify;

    if (!listener->spec->is_checked)
        return NULL;
    struct checked *self = arena_alloc(sizeof *self);
    self->listener = listener;
    self->retry.expired = retry;
    self->resume.expired = resume;
    request_hold(notify);
    notify->is_required = notify->enforces = true;
    /* The broker would write for a program that believes it has confined itself. */
    notify_pretend_missing(notify, SYS_landlock_create_ruleset);
    /* With one, the guards and undo could not read a file, or the broker would have to wait. */
    notify->bars_write_leases = true;
    /* Its flags lie in memory, so a call that went on could turn into a truncation. */
    if (!landlock_covers_truncation())
        notify_pretend_missing(notify, SYS_openat2);
    return self;
}
