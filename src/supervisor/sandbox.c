#include "supervisor/sandbox.h"

#include "backend/namespace/tripwires.h"
#include "supervisor/explain.h"
#include "util/cleanup.h"
#include "util/fd.h"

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

static int prepare(struct venue *venue, struct error *error)
{
    struct sandbox *self = sandbox_of(venue);

    return guard_monitor_start(self->monitor, self->init, error);
}

static int add_approver(struct venue *venue, int channel)
{
    return egress_add_approver(venue->egress, channel);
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
    guard_monitor_watch(self->monitor, venue->loop, handles->items);
    if (file_sync_start(&self->sync, venue->loop, venue->job->command.spec, self->init,
                        handles->items[HANDLE_ROOT], handles->items[HANDLE_MOUNT_NAMESPACE],
                        error) < 0)
        return -1;
    return egress_start(venue->egress, fds, error);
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
    file_sync_end(&self->sync, venue->job->command.spec, venue->outcome);
    guard_monitor_end(self->monitor, venue->outcome);
    channel_close_fds(&venue->handles);
    if (ending == ENDING_UNHEARD)
        sandbox_reap(self);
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
