#include "supervisor/sandbox.h"

#include "backend/namespace/tripwires.h"
#include "supervisor/explain.h"
#include "supervisor/file_sync.h"
#include "supervisor/seeding.h"
#include "util/cleanup.h"
#include "util/fd.h"

#include <sys/syscall.h>
#include <sys/timerfd.h>
#include <sys/wait.h>
#include <unistd.h>

static struct sandbox *sandbox_of(struct venue *venue)
{
    return OWNER_OF(venue, struct sandbox, venue);
}

void sandbox_check_tripwires(struct sandbox *self)
{
    struct venue *venue = &self->venue;
    const char *path = tripwires_check(venue->job->command.spec, self->tripwires.fd);

    if (!path)
        return;
    loop_close_watch(venue->loop, &self->tripwires);
    venue->stop(venue->runner, "tripwire", arena_format("the step opened the tripwire %s", path));
}

static void tripwire_touched(struct watch *watch, uint32_t events)
{
    (void)events;
    sandbox_check_tripwires(OWNER_OF(watch, struct sandbox, tripwires));
}

static int open_sandbox(struct venue *venue, struct error *error)
{
    struct watch *tripwires = &sandbox_of(venue)->tripwires;

    if (tripwires_open(venue->job->command.spec, &tripwires->fd, error) < 0)
        return -1;
    venue->job->tripwires = tripwires->fd;
    tripwires->ready = tripwire_touched;
    if (tripwires->fd >= 0 && loop_watch(venue->loop, tripwires, EPOLLIN) < 0)
        return fail_errno(error, "cannot watch the tripwires");
    venue->egress = egress_open(venue->loop, venue->job->policy, &venue->outcome->denials, error);
    return venue->egress ? 0 : -1;
}

static int start(struct venue *venue, struct error *error)
{
    struct init init;

    if (!(sandbox_of(venue)->monitor = guard_monitor_new(venue->job, error)))
        return -1;
    if (init_start(venue->job, &init, error) < 0) {
        explain_start_failure(error);
        return -1;
    }
    sandbox_of(venue)->init = init.pid;
    venue->channel = init.channel;
    return 0;
}

static void logins_are_due(struct watch *watch, uint32_t events)
{
    uint64_t periods;

    (void)events;
    if (read(watch->fd, &periods, sizeof periods) > 0)
        seeding_carry_logins(OWNER_OF(watch, struct sandbox, logins)->venue.job->command.spec);
}

static int watch_logins(struct sandbox *self)
{
    const struct itimerspec period = {{SEEDING_PERIOD_S, 0}, {SEEDING_PERIOD_S, 0}};

    if (!seeding_has_logins(self->venue.job->command.spec))
        return 0;
    self->logins.fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
    self->logins.ready = logins_are_due;
    return timerfd_settime(self->logins.fd, 0, &period, NULL) < 0
               ? -1
               : loop_watch(self->venue.loop, &self->logins, EPOLLIN);
}

static int prepare(struct venue *venue, struct error *error)
{
    struct sandbox *self = sandbox_of(venue);

    if (watch_logins(self) < 0)
        return fail_errno(error, "cannot watch the logins");
    return guard_monitor_start(self->monitor, self->init, error);
}

static int add_approver(struct venue *venue, int channel)
{
    return egress_add_approver(venue->egress, channel);
}

/* What the step saved from now on would vanish. A file sync that ends by itself has outlived init.
 */
static void file_sync_ended(struct watch *watch, uint32_t events)
{
    struct sandbox *self = OWNER_OF(watch, struct sandbox, file_sync_end);

    (void)events;
    loop_close_watch(self->venue.loop, watch);
    kill(self->init, SIGKILL);
}

static int watch_file_sync(struct sandbox *self, struct error *error)
{
    if (self->file_sync <= 0)
        return self->file_sync;
    self->file_sync_end.fd = (int)syscall(SYS_pidfd_open, self->file_sync, 0);
    self->file_sync_end.ready = file_sync_ended;
    return self->file_sync_end.fd < 0 ||
                   loop_watch(self->venue.loop, &self->file_sync_end, EPOLLIN) < 0
               ? fail_errno(error, "cannot watch the process that saves granted files")
               : 0;
}

static void await_file_sync(struct sandbox *self)
{
    struct outcome *outcome = self->venue.outcome;
    int status = 0;

    if (self->file_sync <= 0)
        return;
    if (self->file_sync_end.ready)
        loop_close_watch(self->venue.loop, &self->file_sync_end);
    waitpid(self->file_sync, &status, 0);
    if (!status)
        return;
    outcome->error = WIFSIGNALED(status)
                         ? "the process that saves granted files was killed, so the step was "
                           "ended, and its last changes to them may be lost"
                         : "not all of the step's changes to granted files were saved";
    outcome->exit = outcome->exit ?: -1;
}

static int ready(struct venue *venue, struct channel_fds *fds, struct error *error)
{
    struct sandbox *self = sandbox_of(venue);
    struct channel_fds *handles = &venue->handles;

    if (fds->count <= HANDLES)
        return fail(error, "out of descriptors (raise ulimit -n)");
    fds->count -= HANDLES;
    for (; handles->count < HANDLES; handles->count++)
        handles->items[handles->count] = fds->items[fds->count + handles->count];
    self->file_sync = file_sync_start(venue->job->command.spec, self->init, handles->items, error);
    guard_monitor_watch(self->monitor, venue->loop, handles->items);
    return watch_file_sync(self, error) < 0 ? -1 : egress_start(venue->egress, fds, error);
}

static void kill_init(struct venue *venue)
{
    if (sandbox_of(venue)->init > 0)
        kill(sandbox_of(venue)->init, SIGKILL);
}

static void reap(pid_t *child)
{
    if (*child > 0)
        waitpid(*child, NULL, 0);
    *child = 0;
}

void sandbox_reap(struct sandbox *self)
{
    reap(&self->init);
    cleanup_reap();
}

static void close_sandbox(struct venue *venue, enum ending ending)
{
    struct sandbox *self = sandbox_of(venue);

    /* Init is reaped only when the rest of its namespace is gone. */
    if (ending == ENDING_UNHEARD) {
        kill_init(venue);
        reap(&self->init);
    }
    sandbox_check_tripwires(self);
    loop_close_watch(venue->loop, &self->tripwires);
    /* Whoever holds these last waits for the mounts to be torn down. Let that be init. */
    for (size_t i = 0; i < venue->handles.count; i++)
        if (i != HANDLE_GIT_COPIES && i != HANDLE_PRIVATE_TMPFS)
            fd_close(&venue->handles.items[i]);
    /* First, so that the guard monitor knows whether the granted files are saved. */
    await_file_sync(self);
    guard_monitor_end(self->monitor, venue->outcome);
    channel_close_fds(&venue->handles);
    if (ending == ENDING_UNHEARD)
        sandbox_reap(self);
    if (self->logins.ready) {
        loop_close_watch(venue->loop, &self->logins);
        seeding_end(venue->job->command.spec);
    }
}

struct sandbox *sandbox_new(void)
{
    struct sandbox *self = arena_alloc(sizeof *self);

    self->venue = (struct venue){
        .open = open_sandbox,
        .start = start,
        .prepare = prepare,
        .add_approver = add_approver,
        .ready = ready,
        .kill = kill_init,
        .close = close_sandbox,
        .leader = 1,
    };
    return self;
}
